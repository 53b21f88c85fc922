// Python's arithmetic on numbers that depend on the data. The device computes it, in int64 or float64.
#pragma once

#include "compiler/model/arithmetic.h"

namespace npu::model {

// For an op of arithmetic.h: whether it reads a tensor's element, or has such a number among its operands.
bool needs_the_device(std::string_view op, const std::vector<Item>& operands);
// The result is a tensor with no axes that promotes as a number does.
Item calculate_on_device(compiler::Graph& graph, std::string_view op, const std::vector<Item>& operands);

}  // namespace npu::model
