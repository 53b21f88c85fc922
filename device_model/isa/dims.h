// Sizes and strides, in elements.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace npu {

using Dims = std::vector<int64_t>;
using DimsView = std::span<const int64_t>;

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }
// For hot paths, on values that are not negative: some hosts divide 32 bits several times faster than 64.
constexpr int64_t quotient(int64_t value, int64_t divisor) {
  return (value | divisor) >> 32 == 0 ? static_cast<uint32_t>(value) / static_cast<uint32_t>(divisor) : value / divisor;
}

int64_t element_count(DimsView sizes);
Dims contiguous_strides(DimsView sizes);
// Row-major with no gaps. The stride of an axis of size 1 never matters.
bool is_contiguous(DimsView sizes, DimsView strides);
// One more than the greatest element offset; 0 if there are no elements.
int64_t span_elements(DimsView sizes, DimsView strides);
// `dims[order[0]], dims[order[1]], ...`
Dims permuted(DimsView dims, DimsView order);
// Drops axes of size 1, and merges neighbours that every one of `strides` steps through as one.
void coalesce(Dims& sizes, std::span<Dims> strides);
std::string to_string(DimsView dims);

// The element offset of the `index`th point of `sizes`, in row-major order.
inline int64_t offset_of(int64_t index, DimsView sizes, DimsView strides) {
  int64_t offset = 0;
  for (size_t axis = sizes.size(); axis-- > 1;) {
    if (index < sizes[axis]) return offset + index * strides[axis];
    const int64_t outer = quotient(index, sizes[axis]);
    offset += (index - outer * sizes[axis]) * strides[axis];
    index = outer;
  }
  return sizes.empty() ? 0 : offset + index * strides[0];
}

}  // namespace npu
