#include "device_model/engines/host/host_features.h"
#include "tests/device_model/workbench.h"

namespace npu::testing {
namespace {

struct Shape {
  int64_t batches, key_heads, heads_per_key, queries, keys, key_depth, value_depth;

  Dims per_query(int64_t last) const { return {batches, key_heads * heads_per_key, queries, last}; }
  int64_t first_key(int64_t row) const { return row / queries / heads_per_key * keys; }
};

isa::Attention make_attention(Workbench& bench, const Shape& shape) {
  const DType dtype = bench.pick({kF32, kF32, kF16, kBf16});
  return {.query = bench.input(kF32, shape.per_query(shape.key_depth), {1}),
          .key = bench.input(dtype, {shape.batches, shape.key_heads, shape.keys, shape.key_depth}),
          .value = bench.input(dtype, {shape.batches, shape.key_heads, shape.keys, shape.value_depth}),
          .out = bench.output(kF32, shape.per_query(shape.value_depth), {1}),
          .scale = 1 / std::sqrt(static_cast<float>(shape.key_depth)),
          .hidden_score = -INFINITY};
}

// The softmax of each query's scores, over the keys that it sees.
std::vector<std::vector<double>> weights_of(const Workbench& bench, const Shape& shape,
                                            const isa::Attention& attention) {
  const std::vector<float> query = bench.read_floats(attention.query);
  const std::vector<float> key = bench.read_floats(attention.key);
  const Elements keep = attention.keep ? bench.read(*attention.keep) : Elements();
  const std::vector<float> bias = attention.bias ? bench.read_floats(*attention.bias) : std::vector<float>();
  std::vector<std::vector<double>> weights;
  for (int64_t row = 0; row < element_count(shape.per_query(1)); ++row) {
    std::vector<double> scores(attention.causal ? std::min(shape.keys, row % shape.queries + 1) : shape.keys);
    double greatest = -INFINITY;
    for (int64_t t = 0; t < std::ssize(scores); ++t) {
      double score = 0;
      for (int64_t d = 0; d < shape.key_depth; ++d) {
        score += double{query[row * shape.key_depth + d]} * key[(shape.first_key(row) + t) * shape.key_depth + d];
      }
      score = keep.empty() || keep[row * shape.keys + t] != 0 ? score * attention.scale : attention.hidden_score;
      scores[t] = score + (bias.empty() ? 0 : bias[row * shape.keys + t]);
      greatest = std::max(greatest, scores[t]);
    }
    const bool is_zero =
        attention.zero_hidden_rows && std::ranges::all_of(scores, [](double score) { return score == -INFINITY; });
    double total = 0;
    for (double& score : scores) total += score = std::exp(score - greatest);
    for (double& score : scores) score = is_zero ? 0 : score / total;
    weights.push_back(scores);
  }
  return weights;
}

void check_attention(Workbench& bench, const Shape& shape, const isa::Attention& attention) {
  const std::vector<std::vector<double>> weights = weights_of(bench, shape, attention);
  const std::vector<float> value = bench.read_floats(attention.value);
  Elements expected;
  for (int64_t row = 0; row < std::ssize(weights); ++row) {
    for (int64_t e = 0; e < shape.value_depth; ++e) {
      double sum = 0;
      for (int64_t t = 0; t < std::ssize(weights[row]); ++t) {
        sum += weights[row][t] * value[(shape.first_key(row) + t) * shape.value_depth + e];
      }
      expected.push_back(bits_of(static_cast<float>(sum)));
    }
  }
  bench.expect(attention.out, expected);
  bench.check(attention, 1e-5);
}

void check_gradient(Workbench& bench, const Shape& shape, isa::Attention attention) {
  attention.zero_hidden_rows = true;
  const std::vector<std::vector<double>> weights = weights_of(bench, shape, attention);
  const Operand gradient = bench.input(kF32, shape.per_query(shape.value_depth), {1});
  const std::array operands{attention.query, attention.key, attention.value};
  const std::vector<float> query = bench.read_floats(attention.query);
  const std::vector<float> key = bench.read_floats(attention.key);
  const std::vector<float> value = bench.read_floats(attention.value);
  const std::vector<float> grad = bench.read_floats(gradient);
  std::array sums{std::vector<double>(query.size()), std::vector<double>(key.size()),
                  std::vector<double>(value.size())};
  for (int64_t row = 0; row < std::ssize(weights); ++row) {
    std::vector<double> of_weights(weights[row].size());
    double level = 0;
    for (int64_t t = 0; t < std::ssize(of_weights); ++t) {
      for (int64_t e = 0; e < shape.value_depth; ++e) {
        const int64_t at = (shape.first_key(row) + t) * shape.value_depth + e;
        of_weights[t] += double{grad[row * shape.value_depth + e]} * value[at];
        sums[2][at] += weights[row][t] * grad[row * shape.value_depth + e];
      }
      level += weights[row][t] * of_weights[t];
    }
    for (int64_t t = 0; t < std::ssize(of_weights); ++t) {
      const double slope = weights[row][t] * (of_weights[t] - level) * attention.scale;
      for (int64_t d = 0; d < shape.key_depth; ++d) {
        const int64_t at = (shape.first_key(row) + t) * shape.key_depth + d;
        sums[0][row * shape.key_depth + d] += slope * key[at];
        sums[1][at] += slope * query[row * shape.key_depth + d];
      }
    }
  }
  Elements expected;
  for (size_t part = 0; part < sums.size(); ++part) {
    const Dims by_position{0, 2, 1, 3};
    const Dims& sizes = operands[part].sizes;
    const Operand order{.sizes = permuted(sizes, by_position),
                        .strides = permuted(contiguous_strides(sizes), by_position)};
    for (const int64_t at : offsets_of(order)) expected.push_back(bits_of(static_cast<float>(sums[part][at])));
  }
  const Operand out = bench.output(kF32, {std::ssize(expected)}, kContiguous);
  bench.expect(out, expected);
  bench.check(isa::AttentionGradient{attention.query, attention.key, attention.value, gradient, attention.keep,
                                     attention.bias, out, attention.scale, attention.causal},
              1e-4);
}

TEST(Attention, RandomMasksAndLayoutsMatchTheReference) {
  for (int seed = 0; seed < 120 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    const Shape shape{bench.between(1, 2),
                      bench.between(1, 2),
                      bench.between(1, 3),
                      bench.between(1, bench.pick({2, 25})),
                      bench.between(1, bench.pick({3, 50})),
                      bench.between(1, 20),
                      bench.between(1, 35)};
    isa::Attention attention = make_attention(bench, shape);
    if (bench.one_in(2)) attention.keep = bench.input(kBool, shape.per_query(shape.keys));
    if (bench.one_in(2)) attention.bias = bench.input(kF32, shape.per_query(shape.keys));
    if (bench.one_in(3)) attention.hidden_score = -3;
    attention.causal = bench.one_in(2);
    attention.zero_hidden_rows = bench.one_in(2);
    check_attention(bench, shape, attention);
  }
}

TEST(Attention, ScoresByPairsHaveTheBitsOfScoresByFloats) {
  for (int seed = 0; seed < 40 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    const Shape shape{1, 2, bench.between(1, 2), bench.between(6, 40), bench.between(1, 90), bench.between(1, 40), 5};
    isa::Attention attention = make_attention(bench, shape);
    attention.key = bench.input(kBf16, attention.key.sizes);
    if (bench.one_in(2)) attention.bias = bench.input(kF32, shape.per_query(shape.keys));
    attention.causal = bench.one_in(2);
    std::vector<float> query = bench.read_floats(attention.query);
    // One element is no bfloat16, so its strip takes no pairs.
    for (float& value : std::span(query).subspan(seed % 2)) value = static_cast<float>(BFloat16(value));
    bench.write_floats(attention.query, query);
    {
      const OnlyHostFeature floats(HostFeature::kNone);
      bench.expect(attention.out, bench.result(attention, attention.out));
    }
    for (const HostFeature feature : {HostFeature::kEmulatedPairs, HostFeature::kAvx512Bf16}) {
      const OnlyHostFeature only(feature);
      if (host_has(feature)) bench.check(attention);
    }
  }
}

TEST(Attention, LongSequencesAreSharedBetweenThreads) {
  for (const Shape& shape : {Shape{1, 2, 2, 70, 90, 32, 24}, Shape{2, 3, 2, 1, 700, 64, 64}}) {
    for (const bool causal : {false, true}) {
      Workbench bench(causal ? 1 : 2);
      isa::Attention attention = make_attention(bench, shape);
      attention.causal = causal;
      check_attention(bench, shape, attention);
    }
  }
}

TEST(Attention, ExtremeScoresAffectOnlyTheirOwnRow) {
  for (const bool zero_hidden_rows : {false, true}) {
    Workbench bench(0);
    const Shape shape{1, 1, 1, 6, 2, 4, 5};
    isa::Attention attention = make_attention(bench, shape);
    attention.zero_hidden_rows = zero_hidden_rows;
    attention.bias = bench.input(kF32, shape.per_query(2), kContiguous);
    bench.write_floats(*attention.bias,
                       {-INFINITY, -INFINITY, NAN, 0, INFINITY, 0, -INFINITY, NAN, 1e30F, 0, -3e38F, 0});
    check_attention(bench, shape, attention);
  }
}

TEST(AttentionGradient, RandomMasksAndLayoutsMatchTheReference) {
  for (int seed = 0; seed < 60 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    const Shape shape{bench.between(1, 2),
                      bench.between(1, 2),
                      bench.between(1, 3),
                      bench.between(1, bench.pick({2, 25, 60})),
                      bench.between(1, bench.pick({3, 20, 80})),
                      bench.between(1, 20),
                      bench.between(1, 20)};
    isa::Attention attention = make_attention(bench, shape);
    if (bench.one_in(2)) attention.keep = bench.input(kBool, shape.per_query(shape.keys));
    if (bench.one_in(2)) attention.bias = bench.input(kF32, shape.per_query(shape.keys));
    attention.causal = bench.one_in(2);
    check_gradient(bench, shape, attention);
  }
}

TEST(AttentionGradient, ThreadsShareAHeadThatIsLeftOver) {
  for (const bool causal : {false, true}) {
    Workbench bench(causal ? 1 : 2);
    const Shape shape{1, causal ? 1 : 3, 2, causal ? 200 : 50, 180, 8, 5};
    isa::Attention attention = make_attention(bench, shape);
    attention.causal = causal;
    check_gradient(bench, shape, attention);
  }
}

}  // namespace
}  // namespace npu::testing
