#include "compiler/lower/window.h"

#include <algorithm>

namespace npu::compiler {

Dims per_axis(const Call& call, size_t index, int64_t rank, const char* name) {
  Dims given = call.integers(index);
  if (given.size() == 1) return Dims(rank, given[0]);
  NPU_CHECK(std::ssize(given) == rank, "expected ", name, " to be a single integer or a list of ", rank,
            " values, but got ", to_string(given));
  return given;
}

int64_t window_count(const isa::WindowAxis& window, int64_t size, bool ceil_mode) {
  NPU_CHECK(window.size > 0 && window.stride > 0 && window.dilation > 0 && window.padding >= 0,
            "kernel size, stride and dilation should be greater than zero and padding not negative, but got ",
            window.size, ", ", window.stride, ", ", window.dilation, " and ", window.padding);
  NPU_SUPPORTS(std::max({window.size, window.stride, window.padding, window.dilation}) <= isa::kMaxWindowValue,
               "a window's size, stride, padding or dilation is over ", isa::kMaxWindowValue);
  const int64_t reach = window.dilation * (window.size - 1) + 1;
  const int64_t slack = size + 2 * window.padding - reach + (ceil_mode ? window.stride - 1 : 0);
  NPU_CHECK(slack >= 0, "Kernel size (", reach, ") can't be greater than the padded input size (",
            size + 2 * window.padding, "): the output size is too small");
  const int64_t last = slack / window.stride;
  return ceil_mode && last * window.stride >= size + window.padding ? last : last + 1;
}

}  // namespace npu::compiler
