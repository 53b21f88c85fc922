#include "compiler/ir/strides.h"

#include <algorithm>
#include <numeric>

namespace npu::compiler {

Dims memory_order(const Dims& shape, const Dims& strides) {
  Dims order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  Dims places = order;
  std::erase_if(places, [&](int64_t axis) { return shape[axis] == 1 || strides[axis] == 0; });
  Dims sorted = places;
  std::ranges::sort(sorted,
                    [&](int64_t a, int64_t b) { return std::pair(-strides[a], a) < std::pair(-strides[b], b); });
  for (size_t index = 0; index < places.size(); ++index) order[places[index]] = sorted[index];
  return order;
}

Dims dense_strides(const Dims& shape, const Dims& order) {
  Dims strides(shape.size());
  int64_t stride = 1;
  for (size_t index = order.size(); index-- > 0;) {
    strides[order[index]] = stride;
    stride *= std::max<int64_t>(shape[order[index]], 1);
  }
  return strides;
}

std::optional<Dims> reshaped_strides(const Dims& shape, const Dims& strides, const Dims& new_shape) {
  Dims runs = shape;
  Dims run_strides = strides;
  coalesce(runs, {&run_strides, 1});
  // From the innermost outwards, each new axis takes a factor of the current run.
  Dims result(new_shape.size(), 1);
  for (size_t axis = new_shape.size(); axis-- > 0;) {
    if (new_shape[axis] == 1) continue;
    if (runs.back() % new_shape[axis] != 0) return std::nullopt;
    result[axis] = run_strides.back();
    run_strides.back() *= new_shape[axis];
    runs.back() /= new_shape[axis];
    if (runs.back() > 1) continue;
    runs.pop_back();
    run_strides.pop_back();
  }
  return result;
}

}  // namespace npu::compiler
