// Weights in blocks, and attention to a cache, against references that follow the manual.
#include <cmath>

#include "device_model/engines/host/simd/block_kernels.h"
#include "tests/device_model/workbench.h"

namespace npu::testing {
namespace {

struct BlockWeight {
  int code;
  float scale;
  float offset;
};

// Random blocks, with finite scales.
class BlockMatrix {
 public:
  BlockMatrix(Workbench& bench, BlockFormat format, int64_t columns, int64_t blocks)
      : layout_(isa::layout_of(format)),
        operand_(bench.input(kU8, {ceil_div(columns, 16), blocks, layout_.size_bytes()}, {.dense_axes = 2})),
        bytes_(bench.read(operand_)) {
    for (size_t at = 0; at < bytes_.size(); ++at) {
      const int64_t within = static_cast<int64_t>(at) % layout_.size_bytes();
      bytes_[at] = bench.between(0, 255);
      if (layout_.scales == Scales::kExponents) {
        if (within < 16) bytes_[at] = bench.one_in(8) ? bench.between(0, 2) : bench.between(120, 130);
      } else if (within < layout_.halves_bytes() && within % 2 == 1) {
        bytes_[at] &= 0xBF;
      }
    }
    bench.write(operand_, bytes_);
    bytes_ = bench.read(operand_);  // Its panels may be one and the same.
  }

  const Operand& operand() const { return operand_; }

  BlockWeight at(int64_t k, int64_t n) const {
    const uint64_t* block = &bytes_[(n / 16 * operand_.sizes[1] + k / layout_.depth) * layout_.size_bytes()];
    const int64_t column = n % 16;
    const uint64_t* run = block + layout_.scales_bytes() + k % layout_.depth / 32 * layout_.run_bytes();
    const auto field = [&](const uint64_t* plane, int64_t bits) {
      const int64_t place = k % 32 / 4 * bits;
      return static_cast<int>(plane[place / 8 * 64 + column * 4 + k % 4] >> place % 8 & ((1U << bits) - 1));
    };
    const int64_t low = layout_.low_bits();
    const int stored = field(run, low) | (layout_.bits > low ? field(run + 64 * low, layout_.bits - low) << low : 0);
    if (layout_.scales == Scales::kExponents) {
      constexpr std::array kTwice{0, 1, 2, 3, 4, 6, 8, 12};
      return {kTwice[stored % 8] * (stored < 8 ? 1 : -1), std::ldexp(1.0F, static_cast<int>(block[column]) - 128), 0};
    }
    const auto half = [&](int64_t which) {
      return from_immediate<float>(block[32 * which + 2 * column] | block[32 * which + 2 * column + 1] << 8, kF16);
    };
    BlockWeight weight{stored - layout_.zero, half(0), layout_.has_offsets ? half(1) : 0};
    if (layout_.scales == Scales::kHalves) return weight;
    const uint64_t* group = block + layout_.halves_bytes() + k % layout_.depth / layout_.group * layout_.group_bytes();
    const bool shares = layout_.scales == Scales::kNibbles;
    weight.scale *= shares ? static_cast<float>(group[column] & 15) : static_cast<int8_t>(group[column]);
    if (!layout_.has_offsets) return weight;
    weight.offset *= shares ? static_cast<float>(group[column] >> 4) : static_cast<int8_t>(group[16 + column]);
    return weight;
  }

  float product(const float* row, int64_t n) const {
    float total = 0;
    for (int64_t first = 0; first < operand_.sizes[1] * layout_.depth; first += layout_.group) {
      const std::span group(row + first, layout_.group);
      if (!std::ranges::all_of(group, [](float x) { return std::isfinite(x); })) return NAN;
      float greatest = 0;
      for (const float x : group) greatest = std::max(greatest, std::abs(x));
      const bool is_zero = greatest < 0x1p-100F;
      int sum = 0;
      int bytes = 0;
      for (int64_t k = 0; k < layout_.group && !is_zero; ++k) {
        const auto byte = static_cast<int>(std::nearbyint(group[k] * (127 / greatest)));
        sum += byte * at(first + k, n).code;
        bytes += byte;
      }
      const float step = is_zero ? 0 : greatest / 127;
      total = std::fma(static_cast<float>(sum), at(first, n).scale * step, total);
      if (layout_.has_offsets) total = std::fma(at(first, n).offset, step * static_cast<float>(bytes), total);
    }
    return total;
  }

 private:
  using Scales = isa::BlockLayout::Scales;

  isa::BlockLayout layout_;
  Operand operand_;
  Elements bytes_;
};

void check_block_product(uint64_t seed, BlockFormat format, int64_t rows, int64_t columns, int64_t depth) {
  SCOPED_TRACE(kNames<BlockFormat>[static_cast<size_t>(format)]);
  Workbench bench(seed);
  const int64_t blocks = ceil_div(depth, isa::layout_of(format).depth);
  depth = blocks * isa::layout_of(format).depth;
  const BlockMatrix weights(bench, format, columns, blocks);
  const Operand a = bench.input(kF32, {rows, depth}, {.dense_axes = 1});
  std::vector<float> left = bench.read_floats(a);
  std::fill_n(left.begin(), 16, bench.pick({0.0F, 1e-38F, -3.0F}));
  if (rows > 1) left.back() = bench.pick({1.0F, NAN, INFINITY});
  bench.write_floats(a, left);
  left = bench.read_floats(a);
  const Operand added = bench.input(kF32, {rows, columns});
  const Operand out = bench.output(kF32, {rows, columns});
  Elements expected;
  for (const float term : bench.read_floats(added)) {
    const int64_t place = std::ssize(expected);
    expected.push_back(bits_of(weights.product(&left[place / columns * depth], place % columns) + term));
  }
  bench.expect(out, expected);
  const isa::VectorProgram adding{{kProduct, kF32}, {kLoad, kF32}, {kAdd, kF32, {0, 1}}, {kStore, kF32, {2}}};
  for (const simd::BlockKernels& kernels : simd::block_kernel_table()) {
    const OnlyHostFeature only(kernels.needs);
    bench.check(isa::BlockMatmul{a, weights.operand(), {out}, {added}, adding, format});
  }
}

TEST(BlockMatmul, EveryFormatHasItsDefinedBitsOnEveryKernel) {
  for (size_t code = 0; code < kNames<BlockFormat>.size(); ++code) {
    const auto format = static_cast<BlockFormat>(code);
    check_block_product(code, format, 1, 181, 256);
    check_block_product(code + 100, format, 3, 5, 64);
    check_block_product(code + 200, format, 7, 35, 1024);
  }
}

TEST(BlockMatmul, RowsAndColumnsMayFillSeveralTasks) { check_block_product(0, BlockFormat::kQ40, 271, 70, 32); }

TEST(BlockMatmul, LongPanelsAreSharedInAnotherOrder) {
  for (const int64_t columns : {20, 437}) check_block_product(0, BlockFormat::kQ80, 2, columns, 2912);
}

TEST(BlockGather, GivesEachWeightOrFaults) {
  for (size_t code = 0; code < kNames<BlockFormat>.size(); ++code) {
    Workbench bench(code);
    const auto format = static_cast<BlockFormat>(code);
    const isa::BlockLayout layout = isa::layout_of(format);
    const BlockMatrix weights(bench, format, 21, 2);
    const Operand columns = bench.input(kI64, {3}, kContiguous);
    const isa::BlockGather gather{weights.operand(), columns,
                                  bench.output(kF32, {3, int64_t{2} * layout.depth}, {.dense_axes = 1}), format, 21};
    bench.write(columns, {20, 0, 9});
    Elements expected;
    for (const int64_t column : {20, 0, 9}) {
      for (int64_t k = 0; k < gather.out.sizes[1]; ++k) {
        const BlockWeight weight = weights.at(k, column);
        const float scaled = static_cast<float>(weight.code) * weight.scale;
        expected.push_back(bits_of(layout.has_offsets ? scaled + weight.offset : scaled));
      }
    }
    bench.expect(gather.out, expected);
    bench.check(gather);
    for (const uint64_t stray : {uint64_t{21}, UINT64_MAX}) {
      bench.write(columns, {0, stray, 0});
      EXPECT_EQ(fault_of([&] { bench.result(gather, gather.out); }), FaultKind::kIndexOutOfRange);
    }
  }
}

std::vector<double> numbers_in(const Workbench& bench, const Operand& operand) {
  std::vector<double> numbers;
  for (const uint64_t bits : bench.read(operand)) numbers.push_back(from_immediate<double>(bits, operand.dtype));
  return numbers;
}

isa::CachedAttention random_cached_attention(Workbench& bench, int64_t queries) {
  const int64_t key_heads = bench.between(1, 2);
  const int64_t depth = bench.pick({6, 16, 80});
  const int64_t capacity = bench.pick({queries + 3, queries + 530});
  const int64_t panels = ceil_div(capacity, 16);
  const DType dtype = bench.pick({kI8, kF16, kF32});
  const Dims sizes{queries, key_heads * bench.pick({1, 3, 7}), depth};
  isa::CachedAttention it{.query = bench.input(kF32, sizes, {.dense_axes = 1}),
                          .keys = bench.input(dtype, {key_heads, panels, depth, 16}, kContiguous),
                          .values = bench.input(dtype, {key_heads, capacity, round_up(depth, 16)}, kContiguous),
                          .positions = bench.input(kI64, {queries}, kContiguous),
                          .out = bench.output(kF32, sizes, {.dense_axes = 1}),
                          .scale = 0.05F,
                          .cap = bench.pick({0.0F, 2.0F}),
                          .reach = bench.pick({0, 0, 1, 40, 300})};
  if (dtype == kI8) {
    for (std::optional<Operand>* scales : {&it.key_scales, &it.value_scales}) {
      std::vector<float> steps(key_heads * panels * 16);
      for (float& step : steps) step = static_cast<float>(bench.between(1, 20)) / 1000;
      bench.write_floats(scales->emplace(bench.input(kF32, {key_heads, panels * 16}, kContiguous)), steps);
    }
  }
  Elements positions(queries);
  const bool is_scattered = bench.one_in(4);
  int64_t next = bench.one_in(2) ? capacity - queries : bench.between(0, capacity - queries);
  for (uint64_t& position : positions) position = is_scattered ? bench.between(0, capacity - 1) : next++;
  bench.write(it.positions, positions);
  return it;
}

Elements attended_from_cache(const Workbench& bench, const isa::CachedAttention& it) {
  const auto [query, keys, values, positions] =
      std::array{numbers_in(bench, it.query), numbers_in(bench, it.keys), numbers_in(bench, it.values),
                 numbers_in(bench, it.positions)};
  const int64_t heads = it.query.sizes[1];
  const int64_t depth = it.query.sizes[2];
  const int64_t padded = it.keys.sizes[1] * 16;
  const std::vector<double> ones(it.keys.sizes[0] * padded, 1);
  const std::vector<double> key_scales = it.key_scales ? numbers_in(bench, *it.key_scales) : ones;
  const std::vector<double> value_scales = it.value_scales ? numbers_in(bench, *it.value_scales) : ones;
  Elements expected;
  for (int64_t row = 0; row < it.query.sizes[0] * heads; ++row) {
    const int64_t group = row % heads / (heads / it.keys.sizes[0]);
    const auto last = static_cast<int64_t>(positions[row / heads]);
    std::vector<double> sums(depth);
    double total = 0;
    for (int64_t t = it.reach > 0 ? std::max<int64_t>(last + 1 - it.reach, 0) : 0; t <= last; ++t) {
      double score = 0;
      for (int64_t d = 0; d < depth; ++d) {
        score += query[row * depth + d] * keys[(group * padded + t - t % 16) * depth + d * 16 + t % 16];
      }
      score *= key_scales[group * padded + t] * it.scale;
      const double weight = std::exp(it.cap != 0 ? std::tanh(score / it.cap) * it.cap : score);
      total += weight;
      for (int64_t d = 0; d < depth; ++d) {
        sums[d] += weight * value_scales[group * padded + t] *
                   values[(group * it.values.sizes[1] + t) * it.values.sizes[2] + d];
      }
    }
    for (const double sum : sums) expected.push_back(bits_of(static_cast<float>(sum / total)));
  }
  return expected;
}

TEST(CachedAttention, IsASoftmaxOverTheKeysThatEachQuerySees) {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    Workbench bench(seed);
    const isa::CachedAttention attention = random_cached_attention(bench, bench.pick({1, 1, 2, 5, 19}));
    bench.expect(attention.out, attended_from_cache(bench, attention));
    bench.check(attention, 1e-4);
  }
}

TEST(CachedAttention, AQueryHasTheSameBitsAloneAsAmongOthers) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    Workbench bench(seed);
    const isa::CachedAttention all = random_cached_attention(bench, 50);
    const Elements together = bench.result(all, all.out, 2);
    for (const int64_t query : {0, 17, 49}) {
      isa::CachedAttention one = all;
      for (Operand* operand : {&one.query, &one.positions, &one.out}) {
        operand->offset += query * operand->strides[0];
        operand->sizes[0] = 1;
      }
      const Elements alone = bench.result(one, one.out, 2);
      EXPECT_TRUE(std::ranges::equal(alone, std::span(together).subspan(query * alone.size(), alone.size())));
    }
  }
}

TEST(CachedAttention, APositionOutsideTheCacheIsAFault) {
  Workbench bench(0);
  const isa::CachedAttention attention = random_cached_attention(bench, 1);
  for (const int64_t position : {int64_t{-1}, attention.values.sizes[1]}) {
    bench.write(attention.positions, {static_cast<uint64_t>(position)});
    EXPECT_EQ(fault_of([&] { bench.result(attention, attention.out); }), FaultKind::kIndexOutOfRange);
  }
}

}  // namespace
}  // namespace npu::testing
