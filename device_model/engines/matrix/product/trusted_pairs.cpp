#include "device_model/engines/matrix/product/trusted_pairs.h"

#include <algorithm>
#include <random>
#include <vector>

#include "device_model/isa/dtype.h"

namespace npu {

using isa::kPanelColumns;
using simd::kStripRows;

const simd::PairKernels* trusted_pair_kernels() {
  const simd::PairKernels* const kernels = simd::pair_kernels();
  if (kernels == nullptr || kernels->needs == HostFeature::kEmulatedPairs) return kernels;
  static const bool is_trusted = sums_as_matmul_does(*kernels);
  return is_trusted ? kernels : nullptr;
}

bool sums_as_matmul_does(const simd::PairKernels& kernels) {
  constexpr int kDepth = 8;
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
  std::vector<float> left(kStripRows * kDepth);
  for (float& number : left) number = std::bit_cast<float>(draw() << 16);
  std::vector<uint16_t> right(kDepth * kColumns);
  std::ranges::generate(right, draw);
  std::vector<float> sums(kStripRows * kColumns);
  std::array<const float*, kStripRows> rows;
  for (int row = 0; row < kStripRows; ++row) rows[row] = &left[row * kDepth];
  int left_bound = simd::kUnknownBound;
  int panel_bound = simd::kUnknownBound;
  kernels.multiply({.rows = kStripRows,
                    .columns = kColumns,
                    .left = rows.data(),
                    .depth = kDepth,
                    .panels = right.data(),
                    .panel_stride = kDepth * kPanelColumns,
                    .out = sums.data(),
                    .out_stride = kColumns,
                    .left_bounds = &left_bound,
                    .panel_bound = &panel_bound,
                    .left_row_step = kDepth});

  for (int index = 0; index < std::ssize(sums); ++index) {
    const int column = index % kColumns;
    const uint16_t* const panel = &right[column / kPanelColumns * kDepth * kPanelColumns + column % kPanelColumns];
    float sum = 0;
    for (int k = 0; k < kDepth; ++k) {
      sum = std::fma(rows[index / kColumns][k], std::bit_cast<float>(uint32_t{panel[k * kPanelColumns]} << 16), sum);
    }
    if (std::bit_cast<uint32_t>(sum) != std::bit_cast<uint32_t>(sums[index])) return false;
  }
  return true;
}

}  // namespace npu
