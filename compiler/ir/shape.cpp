#include "compiler/ir/shape.h"

#include <numeric>

#include "compiler/ir/size_table.h"

namespace npu::compiler {

Dims examples(ShapeView sizes) {
  Dims integers(sizes.size());
  std::ranges::transform(sizes, integers.begin(), &Size::example);
  return integers;
}

Dims fixed(ShapeView sizes) {
  Dims integers(sizes.size());
  std::ranges::transform(sizes, integers.begin(), &Size::fixed);
  return integers;
}

bool is_same(ShapeView a, ShapeView b) {
  return std::ranges::equal(a, b, [](Size x, Size y) { return is_same(x, y); });
}

Size element_count(ShapeView sizes) {
  if (std::ranges::any_of(sizes, [](Size size) { return is_same(size, 0); })) return 0;
  return std::accumulate(sizes.begin(), sizes.end(), Size(1), std::multiplies());
}

Shape contiguous_strides(ShapeView sizes) {
  Dims order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  return dense_strides(sizes, order);
}

Size span_elements(ShapeView sizes, ShapeView strides) {
  Size span = 1;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 0) return 0;
    span += (sizes[axis] - 1) * strides[axis];
  }
  return span;
}

Shape permuted(ShapeView sizes, DimsView order) {
  Shape result(order.size());
  for (size_t axis = 0; axis < order.size(); ++axis) result[axis] = sizes[order[axis]];
  return result;
}

void coalesce(Shape& sizes, std::span<Shape> strides) {
  size_t rank = 0;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const Size size = sizes[axis];
    if (is_same(size, 1)) continue;
    if (rank > 0 &&
        std::ranges::all_of(strides, [&](const Shape& s) { return is_same(s[rank - 1], s[axis] * size); })) {
      sizes[rank - 1] *= size;
    } else {
      sizes[rank++] = size;
    }
    for (Shape& s : strides) s[rank - 1] = s[axis];
  }
  sizes.resize(rank);
  for (Shape& s : strides) s.resize(rank);
}

std::string to_string(ShapeView sizes) {
  std::string text = "[";
  for (const Size size : sizes) text += (text.size() > 1 ? ", " : "") + formula_of(size);
  return text + "]";
}

Dims memory_order(ShapeView shape, ShapeView strides) {
  Dims order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  Dims places = order;
  std::erase_if(places, [&](int64_t axis) { return shape[axis].example() == 1 || strides[axis].example() == 0; });
  Dims sorted = places;
  std::ranges::sort(sorted, {}, [&](int64_t axis) { return std::pair(-strides[axis].example(), axis); });
  for (size_t index = 0; index < places.size(); ++index) order[places[index]] = sorted[index];
  return order;
}

Shape dense_strides(ShapeView shape, const Dims& order) {
  Shape strides(shape.size());
  Size stride = 1;
  for (size_t index = order.size(); index-- > 0;) {
    strides[order[index]] = stride;
    if (index > 0) stride *= std::max<Size>(shape[order[index]], 1);
  }
  return strides;
}

std::optional<Shape> reshaped_strides(const Shape& shape, const Shape& strides, const Shape& new_shape) {
  Shape runs = shape;
  Shape run_strides = strides;
  coalesce(runs, {&run_strides, 1});
  // From the innermost outwards, each new axis takes a factor of the current run. The last run takes all that are left.
  Shape result(new_shape.size(), 1);
  for (size_t axis = new_shape.size(); axis-- > 0;) {
    if (runs.empty() || is_same(new_shape[axis], 1)) continue;
    if (runs.size() > 1 && !divides(new_shape[axis], runs.back())) return std::nullopt;
    result[axis] = run_strides.back();
    run_strides.back() *= new_shape[axis];
    if (runs.size() == 1) continue;
    runs.back() = runs.back() / new_shape[axis];
    if (!is_same(runs.back(), 1)) continue;
    runs.pop_back();
    run_strides.pop_back();
  }
  return result;
}

}  // namespace npu::compiler
