#include "tests/device_model/workbench.h"

namespace npu::testing {
namespace {

struct Shape {
  int64_t batches, key_heads, heads_per_key, queries, keys, key_depth, value_depth;

  Dims per_query(int64_t last) const { return {batches, key_heads * heads_per_key, queries, last}; }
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

void check_attention(Workbench& bench, const Shape& shape, const isa::Attention& attention) {
  const std::vector<float> query = bench.read_floats(attention.query);
  const std::vector<float> key = bench.read_floats(attention.key);
  const std::vector<float> value = bench.read_floats(attention.value);
  const Elements keep = attention.keep ? bench.read(*attention.keep) : Elements();
  const std::vector<float> bias = attention.bias ? bench.read_floats(*attention.bias) : std::vector<float>();
  Elements expected;
  for (int64_t row = 0; row < element_count(shape.per_query(1)); ++row) {
    const int64_t first_key = row / shape.queries / shape.heads_per_key * shape.keys;
    std::vector<double> scores(attention.causal ? std::min(shape.keys, row % shape.queries + 1) : shape.keys);
    double greatest = -INFINITY;
    for (int64_t t = 0; t < std::ssize(scores); ++t) {
      double score = 0;
      for (int64_t d = 0; d < shape.key_depth; ++d) {
        score += double{query[row * shape.key_depth + d]} * key[(first_key + t) * shape.key_depth + d];
      }
      score = keep.empty() || keep[row * shape.keys + t] != 0 ? score * attention.scale : attention.hidden_score;
      scores[t] = score + (bias.empty() ? 0 : bias[row * shape.keys + t]);
      greatest = std::max(greatest, scores[t]);
    }
    const bool is_zero =
        attention.zero_hidden_rows && std::ranges::all_of(scores, [](double score) { return score == -INFINITY; });
    double total = 0;
    for (double& score : scores) total += score = std::exp(score - greatest);
    for (int64_t e = 0; e < shape.value_depth; ++e) {
      double sum = 0;
      for (int64_t t = 0; t < std::ssize(scores); ++t)
        sum += scores[t] * value[(first_key + t) * shape.value_depth + e];
      expected.push_back(bits_of(is_zero ? 0.0F : static_cast<float>(sum / total)));
    }
  }
  bench.expect(attention.out, expected);
  bench.check(attention, 1e-5);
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

}  // namespace
}  // namespace npu::testing
