#include <algorithm>

#include "device_model/engines/host/simd/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device_model/engines/host/simd/narrow_transposes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "device_model/engines/host/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {
namespace {

#if HWY_TARGET != HWY_SCALAR
// As many lines as a line of 128 bits has elements.
template <class T>
HWY_INLINE void transpose_square(const T* from, int64_t from_stride, T* to, int64_t to_stride) {
  constexpr int kSide = 16 / sizeof(T);
  constexpr int kRounds = sizeof(T) == 1 ? 4 : 3;
  const hn::Full128<T> d;
  hn::Vec<decltype(d)> lines[2][kSide];
  NPU_UNROLLED for (int line = 0; line < kSide; ++line) lines[0][line] = hn::LoadU(d, from + line * from_stride);
  // Each perfect shuffle of the square turns the bits of an index by one, so these swap its two halves.
  NPU_UNROLLED for (int round = 0; round < kRounds; ++round) {
    const auto& before = lines[round % 2];
    NPU_UNROLLED for (int line = 0; line < kSide / 2; ++line) {
      lines[1 - round % 2][2 * line] = hn::InterleaveLower(d, before[line], before[line + kSide / 2]);
      lines[1 - round % 2][2 * line + 1] = hn::InterleaveUpper(d, before[line], before[line + kSide / 2]);
    }
  }
  NPU_UNROLLED for (int line = 0; line < kSide; ++line) hn::StoreU(lines[kRounds % 2][line], d, to + line * to_stride);
}
#endif

template <class T>
void transpose_squares(const Tile& given_source, const Tile& given_out, int64_t rows, int64_t columns) {
  const Tile source = given_source;  // Stores cannot change a copy, so it stays in registers.
  const Tile out = given_out;
#if HWY_TARGET != HWY_SCALAR
  if (constexpr int64_t kSide = 16 / sizeof(T); rows >= kSide && columns >= kSide) {
    // The last square of each side overlaps the one before.
    for (int64_t down = 0; down < rows; down += kSide) {
      const int64_t row = std::min(down, rows - kSide);
      for (int64_t across = 0; across < columns; across += kSide) {
        const int64_t column = std::min(across, columns - kSide);
        transpose_square(source.row<T>(column) + row, source.row_stride, out.row<T>(row) + column, out.row_stride);
      }
    }
    return;
  }
#endif
  for (int64_t row = 0; row < rows; ++row) {
    NPU_ROLLED for (int64_t column = 0; column < columns; ++column) out.row<T>(row)[column] =
        source.row<T>(column)[row];
  }
}

}  // namespace

TransposeNarrow get_transpose_narrow(int64_t element_bytes) {
  return element_bytes == 1 ? transpose_squares<uint8_t> : transpose_squares<uint16_t>;
}

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npu::simd {

HWY_EXPORT(get_transpose_narrow);
TransposeNarrow transpose_narrow(int64_t element_bytes) {
  return HWY_DYNAMIC_DISPATCH(get_transpose_narrow)(element_bytes);
}

}  // namespace npu::simd
#endif
