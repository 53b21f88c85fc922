#include "device_model/engines/matrix/product/half_panels.h"

#include <algorithm>
#include <random>
#include <utility>

#include "device_model/engines/host/scratch.h"

namespace npu {
namespace {

using isa::kPanelColumns;
using simd::kStripRows;

// A copy of a block repays itself if this many strips use it.
constexpr int64_t kFewestSharingStrips = 3;

// No sum is subnormal if all that is added is a multiple of 2^-126. A bfloat16 of biased exponent e is a multiple of
// 2^(e - 134), and a float of 2^(e - 150).
constexpr int kLeastProductExponent = 2 * 134 - 126;
constexpr int kLeastSumExponent = 150 - 126;

const simd::PairKernels* trusted_pair_kernels() {
  const simd::PairKernels* const kernels = simd::pair_kernels();
  if (kernels == nullptr || kernels->needs == HostFeature::kEmulatedPairs) return kernels;
  static const bool is_trusted = sums_as_matmul_does(*kernels);
  return is_trusted ? kernels : nullptr;
}

constexpr int64_t kMostKeptPairs = 512 << 10;

// pair_rows() may write a vector past each row.
int64_t row_stride_of(int64_t depth) { return round_up(depth / 2, kPanelColumns) + kPanelColumns; }

float* block_memory(const simd::Strip& strip, int64_t panel_stride) {
  thread_local Scratch scratch;
  return scratch.get<float>(ceil_div(strip.columns, kPanelColumns) * panel_stride);
}

}  // namespace

HalfPanels::HalfPanels(DType half)
    : multiply_halves_(simd::multiply_half_strip(half)),
      pairs_(half == DType::kBf16 ? trusted_pair_kernels() : nullptr) {}

HalfPanels::PairedRows HalfPanels::paired_rows(const Band& band, int64_t depth_block) const {
  const int64_t block_pairs = band.strips * kStripRows * row_stride_of(band.most_depth);
  if (pairs_ == nullptr || band.depth_blocks * block_pairs > kMostKeptPairs) return {};
  thread_local Scratch scratch;
  thread_local Band held{};
  thread_local std::vector<int> exponents;
  if (std::exchange(held, band) != band) exponents.assign(band.depth_blocks * band.strips, -1);
  return {scratch.get<float>(band.depth_blocks * block_pairs) + depth_block * block_pairs,
          &exponents[depth_block * band.strips]};
}

void HalfPanels::Block::multiply_halves(simd::Strip& strip) {
  if (way_ == Way::kUndecided) {
    const bool is_shared = strips_ >= kFewestSharingStrips && strip.rows >= simd::kFewestKeepingRows;
    const bool repays_pairing = strip.columns > kPanelColumns && strip.segments * strip.depth > kPanelColumns;
    way_ = !is_shared                                                            ? Way::kInRegisters
           : panels_.pairs_ != nullptr && strip.depth % 2 == 0 && repays_pairing ? Way::kPairs
                                                                                 : Way::kFloats;
  }
  if (way_ == Way::kFloats) return widen_and_multiply(strip);
  if (way_ == Way::kInRegisters || !multiply_pairs(strip)) panels_.multiply_halves_(strip);
  ++strips_done_;
}

// The first strip stores the floats as it makes them, behind its own multiplications.
void HalfPanels::Block::widen_and_multiply(simd::Strip& strip) const {
  strip.kept_stride = isa::panel_rows(strip.segments * strip.depth) * kPanelColumns;
  strip.kept = block_memory(strip, strip.kept_stride);
  panels_.multiply_halves_(strip);
  strip.panels = strip.kept;
  strip.panel_stride = strip.kept_stride;
}

bool HalfPanels::Block::multiply_pairs(const simd::Strip& strip) {
  if (strip.depth % 2 != 0) return false;
  const simd::PairKernels& kernels = *panels_.pairs_;
  const int64_t pairs = strip.segments * strip.depth / 2;
  if (copy_ == nullptr) {
    copy_stride_ = (pairs | 1) * kPanelColumns;
    copy_ = block_memory(strip, copy_stride_);
    least_exponent_ = kernels.pair_panels(strip, 2 * pairs, copy_, copy_stride_);
  }
  if (least_exponent_ == 0 || (strip.resume && kernels.bound_partial(strip) < kLeastSumExponent)) return false;

  thread_local Scratch scratch;
  const int64_t stride = row_stride_of(2 * pairs);
  const bool is_kept = left_.rows != nullptr;
  float* const rows =
      is_kept ? left_.rows + strips_done_ * kStripRows * stride : scratch.get<float>(kStripRows * stride);
  int left_exponent = is_kept ? left_.exponents[strips_done_] : -1;
  if (left_exponent < 0) left_exponent = kernels.pair_rows(strip, rows, stride);
  if (is_kept) left_.exponents[strips_done_] = left_exponent;
  if (left_exponent == 0 || left_exponent + least_exponent_ < kLeastProductExponent) return false;

  std::array<const float*, kStripRows> table;
  for (int row = 0; row < kStripRows; ++row) table[row] = rows + row * stride;
  simd::Strip paired = strip;
  paired.left = table.data();
  paired.left_offset = 0;
  paired.segments = 1;
  paired.depth = pairs;
  paired.panels = copy_;
  paired.panel_stride = copy_stride_;
  paired.ahead_step_bytes *= 2;
  kernels.multiply(paired);
  return true;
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
