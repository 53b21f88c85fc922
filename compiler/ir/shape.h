// Lists of sizes or strides, and the order in which a tensor's axes lie in memory. A list of axes is a Dims.
#pragma once

#include <algorithm>
#include <optional>

#include "compiler/ir/size.h"
#include "device_model/isa/dims.h"

namespace npu::compiler {

using Shape = std::vector<Size>;
using ShapeView = std::span<const Size>;

inline Shape shape_of(DimsView integers) { return {integers.begin(), integers.end()}; }
Dims examples(ShapeView sizes);
Dims fixed(ShapeView sizes);
inline bool is_fixed(ShapeView sizes) { return std::ranges::all_of(sizes, &Size::is_fixed); }
bool is_same(ShapeView a, ShapeView b);

// As their namesakes on integers do. `coalesce` merges only what it can for all values of the variables.
using npu::ceil_div, npu::round_up, npu::element_count, npu::contiguous_strides, npu::permuted, npu::to_string;
inline Size ceil_div(Size value, Size divisor) { return (value + divisor - 1) / divisor; }
inline Size round_up(Size value, Size multiple) { return ceil_div(value, multiple) * multiple; }
Size element_count(ShapeView sizes);
Shape contiguous_strides(ShapeView sizes);
Size span_elements(ShapeView sizes, ShapeView strides);
Shape permuted(ShapeView sizes, DimsView order);
void coalesce(Shape& sizes, std::span<Shape> strides);
std::string to_string(ShapeView sizes);

// The axes from the outermost to the innermost. Those that say nothing (size 1 or stride 0) keep their places.
Dims memory_order(ShapeView shape, ShapeView strides);
// Strides with no gaps for that order.
Shape dense_strides(ShapeView shape, const Dims& order);
// The strides with which the same memory has `new_shape`, if there are any. There is at least one element.
std::optional<Shape> reshaped_strides(const Shape& shape, const Shape& strides, const Shape& new_shape);

}  // namespace npu::compiler
