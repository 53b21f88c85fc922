#include "device_model/isa/vector_program.h"

namespace npu {

bool is_well_typed(VectorOp op, DType result, std::span<const DType> arguments) {
  if (arguments.size() != arity(op)) return false;
  switch (form_of(op)) {
    case VectorForm::kConvert:
      return true;
    case VectorForm::kCompare:
      return result == DType::kBool && arguments[0] == arguments[1] && accepts(op, arguments[0]);
    case VectorForm::kSelect:
      return accepts(op, result) && arguments[0] == DType::kBool && arguments[1] == result && arguments[2] == result;
    default:
      return accepts(op, result) && std::ranges::all_of(arguments, [&](DType dtype) { return dtype == result; });
  }
}

}  // namespace npu
