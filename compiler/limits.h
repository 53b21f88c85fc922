#pragma once

#include "compiler/ir/builder.h"

namespace npu {
struct Target;
}

namespace npu::compiler {

// Throws Unsupported if the target lacks a type or an op that `graph`, the lowering of one op, needs for `results`.
// Data of any type may be moved and converted. With `floats_as`, floats that are wider count as that type.
// If the op `reads_one_code`, its elementwise functions are tables, which every target has.
void check_limits(const Graph& graph, std::span<const Value> results, const Target& target,
                  std::optional<DType> floats_as = {}, bool reads_one_code = false);

}  // namespace npu::compiler
