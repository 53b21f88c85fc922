#include "device_model/engines/matrix/product/paired_block.h"

#include <algorithm>
#include <climits>
#include <random>
#include <utility>
#include <vector>

#include "device_model/engines/host/scratch.h"
#include "device_model/isa/dtype.h"

namespace npu {
namespace {

using isa::kPanelColumns;
using simd::kStripRows;

// No sum is subnormal if all that is added is a multiple of 2^-126. A bfloat16 of biased exponent e is a multiple of
// 2^(e - 134), and a float of 2^(e - 150).
constexpr int kLeastProductExponent = 2 * 134 - 126;
constexpr int kLeastSumExponent = 150 - 126;

constexpr int64_t kMostKeptPairs = 512 << 10;

// The kernels may write a vector past each row.
int64_t stride_of_row(int64_t floats) { return round_up(floats, kPanelColumns) + kPanelColumns; }

// The strip's panels, with one more row after their odd `depth`. It is of negative zeros, which change no sum's sign.
void make_depth_even(simd::Strip& strip, int64_t depth) {
  thread_local Scratch scratch;
  const int64_t panels = ceil_div(strip.columns, kPanelColumns);
  const int64_t stride = (depth + 1) * kPanelColumns;
  auto* const copy = scratch.get<uint16_t>(panels * stride);
  for (int64_t panel = 0; panel < panels; ++panel) {
    const uint16_t* const from = static_cast<const uint16_t*>(strip.panels) + panel * strip.panel_stride;
    std::fill_n(std::copy_n(from, depth * kPanelColumns, copy + panel * stride), kPanelColumns, 0x8000);
  }
  strip.panels = copy;
  strip.panel_stride = stride;
}

}  // namespace

const simd::PairKernels* trusted_pair_kernels() {
  const simd::PairKernels* const kernels = simd::pair_kernels();
  if (kernels == nullptr || kernels->needs == HostFeature::kEmulatedPairs) return kernels;
  static const bool is_trusted = sums_as_matmul_does(*kernels);
  return is_trusted ? kernels : nullptr;
}

PairedRows PairedRows::of(const Band& band, int64_t depth_block) {
  const int64_t block_pairs = band.strips * kStripRows * stride_of_row(ceil_div(band.most_depth, 2));
  if (band.depth_blocks * block_pairs > kMostKeptPairs) return {};
  thread_local Scratch scratch;
  thread_local Band held{};
  thread_local std::vector<int> exponents;
  if (std::exchange(held, band) != band) exponents.assign(band.depth_blocks * band.strips, -1);
  return {scratch.get<float>(band.depth_blocks * block_pairs) + depth_block * block_pairs,
          &exponents[depth_block * band.strips]};
}

bool PairedBlock::multiply(const simd::Strip& strip) {
  thread_local Scratch scratch;
  const int64_t depth = ceil_div(strip.segments * strip.depth, 2);
  const int64_t stride = stride_of_row(depth);
  float* rows = left_.rows;
  int left_exponent = rows == nullptr ? -1 : *std::min_element(left_.exponents, left_.exponents + strip.repeats);
  if (rows == nullptr) rows = scratch.get<float>(strip.all_rows() * stride);
  if (left_exponent < 0) {
    left_exponent = pair_rows(strip, rows, stride);
    if (left_.rows != nullptr) std::fill_n(left_.exponents, strip.repeats, left_exponent);
  }
  if (left_.rows != nullptr) left_ = {rows + strip.all_rows() * stride, left_.exponents + strip.repeats};
  if (left_exponent == 0 || (strip.resume && kernels_->bound_partial(strip) < kLeastSumExponent)) return false;

  std::array<const float*, kStripRows> table;
  for (int row = 0; row < kStripRows; ++row) table[row] = rows + row * stride;
  simd::Strip paired = strip;
  paired.left = table.data();
  paired.left_offset = 0;
  paired.left_row_step = stride;
  paired.segments = 1;
  paired.depth = depth;
  paired.ahead_step_bytes *= 2;
  if (!is_paired()) pair_panels(strip, paired);
  if (exponent_ == 0 || left_exponent + exponent_ < kLeastProductExponent) return false;
  paired.panels = pairs_;
  paired.panel_stride = pair_stride_;
  kernels_->multiply(paired);
  return true;
}

int PairedBlock::pair_rows(const simd::Strip& strip, float* rows, int64_t stride) const {
  if (strip.segments == 1 || strip.depth % 2 == 0) return kernels_->pair_rows(strip, rows, stride);
  thread_local Scratch scratch;
  const int64_t depth = strip.segments * strip.depth;
  float* const joined = scratch.get<float>(strip.all_rows() * stride_of_row(depth));
  kernels_->join_segments(strip, joined, stride_of_row(depth));
  const float* const first = joined;
  return kernels_->pair_rows(
      {.rows = 1, .left = &first, .depth = depth, .repeats = strip.all_rows(), .left_row_step = stride_of_row(depth)},
      rows, stride);
}

// The panels' bound is known only after this, so the sums wait aside: their place may hold what a second try reads.
void PairedBlock::pair_panels(const simd::Strip& strip, simd::Strip& paired) {
  thread_local Scratch scratch;
  const int64_t columns = round_up(strip.columns, kPanelColumns);
  pair_stride_ = (paired.depth | 1) * kPanelColumns;
  pairs_ = scratch.get<float>(columns / kPanelColumns * pair_stride_ + kStripRows * columns);
  exponent_ = INT_MAX;
  simd::Strip first = paired;
  if (const int64_t depth = strip.segments * strip.depth; depth % 2 != 0) make_depth_even(first, depth);
  first.steps = {};
  first.out = pairs_ + columns / kPanelColumns * pair_stride_;
  first.out_stride = columns;
  first.kept = pairs_;
  first.kept_stride = pair_stride_;
  first.kept_exponent = &exponent_;
  kernels_->pair_and_multiply(first);
  paired.depth = 0;
  paired.resume = true;
  paired.partial = first.out;
  paired.partial_stride = columns;
}

bool sums_as_matmul_does(const simd::PairKernels& kernels) {
  constexpr int kPairs = 4;
  constexpr int kPanels = 16;
  constexpr int kColumns = kPanels * kPanelColumns;
  std::minstd_rand random;
  // Magnitudes are far enough apart that most sums round. A few are zero, or have products that no float can hold.
  const auto draw = [&] {
    const uint32_t bits = random();
    const uint32_t kind = (bits >> 16) % 16;
    const uint32_t exponent = kind == 0 ? 190 + (bits >> 20) % 2 : 120 + (bits >> 20) % 16;
    return (bits & 0x8000) | (kind == 1 ? 0 : exponent << 7 | (bits & 0x7F));
  };
  const auto random_pairs = [&](int count) {
    std::vector<float> pairs(count);
    for (float& pair : pairs) {
      const uint32_t earlier = draw();
      pair = std::bit_cast<float>(earlier << 16 | draw());
    }
    return pairs;
  };
  const std::vector<float> left = random_pairs(kStripRows * kPairs);
  const std::vector<float> right = random_pairs(kPairs * kColumns);
  std::vector<float> sums(kStripRows * kColumns);
  std::array<const float*, kStripRows> rows;
  for (int row = 0; row < kStripRows; ++row) rows[row] = &left[row * kPairs];
  kernels.multiply({.rows = kStripRows,
                    .columns = kColumns,
                    .left = rows.data(),
                    .depth = kPairs,
                    .panels = right.data(),
                    .panel_stride = kPairs * kPanelColumns,
                    .out = sums.data(),
                    .out_stride = kColumns});

  const auto half = [](float pair, int k) {
    return std::bit_cast<float>((std::bit_cast<uint32_t>(pair) << (k % 2 * 16)) & 0xFFFF0000);
  };
  for (int index = 0; index < std::ssize(sums); ++index) {
    const int column = index % kColumns;
    const float* const panel = &right[column / kPanelColumns * kPairs * kPanelColumns + column % kPanelColumns];
    float sum = 0;
    for (int k = 0; k < 2 * kPairs; ++k) {
      sum = std::fma(half(rows[index / kColumns][k / 2], k), half(panel[k / 2 * kPanelColumns], k), sum);
    }
    if (std::bit_cast<uint32_t>(sum) != std::bit_cast<uint32_t>(sums[index])) return false;
  }
  return true;
}

}  // namespace npu
