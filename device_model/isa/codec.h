// Instructions to words and back.
#pragma once

#include "device_model/isa/instructions.gen.h"

namespace npu::isa {

void encode(const Instruction& instruction, std::vector<uint64_t>& words);

// Throws Fault unless `words` is a whole number of instructions that each pass validate().
std::vector<Instruction> decode(std::span<const uint64_t> words);

void validate(const Instruction& instruction);

inline const char* name_of(const Instruction& instruction) {
  return std::visit([](const auto& kind) { return kind.kName; }, instruction);
}
using npu::name_of;

// Calls `visit(operand, access)` for each operand of a const or mutable instruction.
template <class AnyInstruction, class Visit>
void for_each_operand(AnyInstruction& instruction, Visit&& visit) {
  const auto visit_field = [&]<class Field>(const char*, Field& field, Access access) {
    using Plain = std::remove_const_t<Field>;
    if constexpr (std::is_same_v<Plain, Operand>) {
      visit(field, access);
    } else if constexpr (std::is_same_v<Plain, std::optional<Operand>>) {
      if (field) visit(*field, access);
    } else if constexpr (std::is_same_v<Plain, std::vector<Operand>>) {
      for (auto& operand : field) visit(operand, access);
    }
  };
  std::visit([&](auto& kind) { kind.fields(kind, visit_field); }, instruction);
}

}  // namespace npu::isa
