// One call of a front-end op, as its lowering sees it.
#pragma once

#include <string_view>

#include "compiler/ir/builder.h"

namespace npu::compiler {

struct TensorArgument {
  Value value;
  // A Python number that PyTorch wrapped as a tensor. It promotes like a number, but its value comes at launch.
  bool is_number = false;
};

// Arguments that do not affect values (device, layout, memory format) are None. A list with no elements is Dims.
using Attribute = std::variant<std::monostate, bool, int64_t, double, std::string, DType, Dims, std::vector<double>,
                               TensorArgument, std::vector<std::optional<Value>>>;

// The arguments are in the order of the ATen schema, with defaults filled in and `out` tensors left off.
// A getter throws Unsupported if the argument is of another kind.
struct Call {
  Graph& graph;
  std::vector<Attribute> arguments;
  DType default_float = DType::kF32;
  std::optional<DType> out_dtype;  // Of the first `out` or in-place tensor, if there is one.

  bool has(size_t index) const {
    return index < arguments.size() && !std::holds_alternative<std::monostate>(arguments[index]);
  }
  // A tensor, or a number as a constant of type bool, i64 or f64. Either may stand where the schema says Tensor.
  TensorArgument operand(size_t index) const;
  Value tensor(size_t index) const { return operand(index).value; }
  std::optional<Value> optional_tensor(size_t index) const {
    return has(index) ? std::optional(tensor(index)) : std::nullopt;
  }
  std::vector<std::optional<Value>> optional_tensors(size_t index) const;
  std::vector<Value> tensors(size_t index) const;
  bool flag(size_t index) const { return integer(index) != 0; }
  int64_t integer(size_t index) const;
  double number(size_t index) const;
  // None gives no elements, and one integer gives one.
  Dims integers(size_t index) const;
  std::vector<double> numbers(size_t index) const;
  std::string text(size_t index) const;
  DType dtype_or(size_t index, DType otherwise) const;
};

// `axis` as PyTorch reads it: it may be negative, and a tensor of rank 0 has the axes 0 and -1.
int64_t wrap_axis(int64_t axis, int64_t rank);

}  // namespace npu::compiler
