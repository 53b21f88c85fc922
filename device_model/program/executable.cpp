#include "device_model/program/executable.h"

#include <sstream>

#include "device_model/isa/codec.h"
#include "device_model/isa/disassembler.h"

namespace npu {

std::string disassemble(const Program& program) {
  std::ostringstream out;
  size_t buffer = 0;
  for (const Argument& argument : program.arguments) {
    out << 'b' << buffer++ << ": " << name_of(argument.kind) << ", " << argument.size_bytes << " bytes\n";
  }
  out << 'b' << buffer << ": arena, " << program.arena_bytes << " bytes\n";
  size_t index = 0;
  for (const isa::Instruction& instruction : isa::decode(program.words)) {
    out << index << ": " << isa::disassemble(instruction);
    if (index < program.origins.size()) out << "  # " << program.origins[index];
    out << '\n';
    ++index;
  }
  return out.str();
}

std::string disassemble(const Executable& executable) {
  std::ostringstream out;
  out << "main\n" << disassemble(executable.main);
  size_t buffer = executable.argument_count();
  for (const DerivedConstant& constant : executable.constants) {
    out << "\nderived constant b" << buffer++ << ", from";
    for (const int source : constant.sources) out << " b" << source;
    out << (constant.sources.empty() ? " nothing\n" : "\n") << disassemble(constant.program);
  }
  return out.str();
}

}  // namespace npu
