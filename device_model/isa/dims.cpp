#include "device_model/isa/dims.h"

#include <algorithm>

namespace npu {

int64_t element_count(DimsView sizes) {
  int64_t count = 1;
  for (const int64_t size : sizes) count *= size;
  return count;
}

Dims contiguous_strides(DimsView sizes) {
  Dims strides(sizes.size());
  int64_t stride = 1;
  for (size_t axis = sizes.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(sizes[axis], 1);
  }
  return strides;
}

bool is_contiguous(DimsView sizes, DimsView strides) {
  int64_t stride = 1;
  for (size_t axis = sizes.size(); axis-- > 0;) {
    if (sizes[axis] != 1 && strides[axis] != stride) return false;
    stride *= sizes[axis];
  }
  return true;
}

int64_t span_elements(DimsView sizes, DimsView strides) {
  int64_t span = 1;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 0) return 0;
    span += (sizes[axis] - 1) * strides[axis];
  }
  return span;
}

Dims permuted(DimsView dims, DimsView order) {
  Dims result(order.size());
  for (size_t axis = 0; axis < order.size(); ++axis) result[axis] = dims[order[axis]];
  return result;
}

void coalesce(Dims& sizes, std::span<Dims> strides) {
  size_t rank = 0;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const int64_t size = sizes[axis];
    if (size == 1) continue;
    const bool merges =
        rank > 0 && std::ranges::all_of(strides, [&](const Dims& s) { return s[rank - 1] == s[axis] * size; });
    if (merges) {
      sizes[rank - 1] *= size;
    } else {
      sizes[rank++] = size;
    }
    for (Dims& s : strides) s[rank - 1] = s[axis];
  }
  sizes.resize(rank);
  for (Dims& s : strides) s.resize(rank);
}

std::string to_string(DimsView dims) {
  std::string text = "[";
  for (const int64_t dim : dims) {
    if (text.size() > 1) text += ", ";
    text += std::to_string(dim);
  }
  return text + "]";
}

}  // namespace npu
