#include "device_model/isa/disassembler.h"

#include <sstream>

namespace npu::isa {
namespace {

struct Printer {
  std::ostringstream out;

  void print(const Operand& operand) {
    out << (operand.buffer == kNoBuffer ? "none" : 'b' + std::to_string(operand.buffer));
    if (operand.offset != 0) out << '+' << operand.offset;
    out << ':' << name_of(operand.dtype) << to_string(operand.sizes);
    if (!operand.is_contiguous()) out << '/' << to_string(operand.strides);
  }

  void print(const VectorProgram& program) {
    out << '{';
    for (size_t index = 0; index < program.size(); ++index) {
      const Step& step = program[index];
      if (index > 0) out << "; ";
      if (step.op != VectorOp::kStore) out << '%' << index << " = ";
      out << name_of(step.op) << '.' << name_of(step.dtype);
      for (const int64_t argument : step.arguments) out << " %" << argument;
      if (step.op == VectorOp::kConstant) out << ' ' << immediate_to_string(step.immediate, step.dtype);
      if (step.op == VectorOp::kLoad || step.op == VectorOp::kOffset) out << " in" << step.immediate;
      if (step.op == VectorOp::kStore) out << " out" << step.immediate;
    }
    out << '}';
  }

  template <class T>
  void print(const T& value) {
    if constexpr (std::is_enum_v<T>) {
      out << name_of(value);
    } else if constexpr (std::is_scalar_v<T>) {
      out << value;
    } else if constexpr (requires { value.has_value(); }) {
      value ? print(*value) : print('-');
    } else if constexpr (requires { value.size(); }) {
      out << '(';
      for (const auto& element : value) {
        if (&element != value.data()) out << ", ";
        print(element);
      }
      out << ')';
    } else {
      const char* separator = "(";
      T::fields(value, [&](const char* name, const auto& field, Access) {
        out << separator << name << '=';
        print(field);
        separator = " ";
      });
      out << ')';
    }
  }
};

}  // namespace

std::string disassemble(const Instruction& instruction) {
  Printer printer;
  std::visit(
      [&](const auto& kind) {
        printer.out << kind.kName;
        printer.print(kind);
      },
      instruction);
  return printer.out.str();
}

std::string immediate_to_string(uint64_t bits, DType dtype) {
  if (!is_float(dtype)) return std::to_string(from_immediate<int64_t>(bits, dtype));
  std::ostringstream out;
  out << from_immediate<double>(bits, dtype);
  return out.str();
}

}  // namespace npu::isa
