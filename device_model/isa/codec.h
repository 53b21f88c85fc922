// Instructions to words and back.
#pragma once

#include "device_model/isa/instructions.gen.h"
#include "device_model/isa/word_stream.h"

namespace npu::isa {

void encode(const Instruction& instruction, std::vector<uint64_t>& words);

// The same for the compiler's form of an instruction. `put` appends a word to `words`, for a word or for a size.
template <class AnyInstruction, class Put>
void encode(const AnyInstruction& instruction, std::vector<uint64_t>& words, const Put& put) {
  const size_t start = words.size();
  words.push_back(instruction.index());
  std::visit([&](const auto& kind) { for_each_word(kind, put); }, instruction);
  words[start] |= uint64_t{words.size() - start} << 32;
}

// Throws Fault unless `words` is a whole number of instructions that each pass validate().
std::vector<Instruction> decode(std::span<const uint64_t> words);

void validate(const Instruction& instruction);

inline const char* name_of(const Instruction& instruction) {
  return std::visit([](const auto& kind) { return kind.kName; }, instruction);
}
using npu::name_of;

// Calls `visit(operand, access)` for each operand of a const or mutable instruction, the device's or the compiler's.
template <class AnyInstruction, class Visit>
void for_each_operand(AnyInstruction& instruction, Visit&& visit) {
  const auto visit_field = [&]<class Field>(const char*, Field& field, Access access) {
    if constexpr (requires { field.strides; }) {
      visit(field, access);
    } else if constexpr (requires { field->strides; }) {
      if (field) visit(*field, access);
    } else if constexpr (requires { field.front().strides; }) {
      for (auto& operand : field) visit(operand, access);
    }
  };
  std::visit([&](auto& kind) { kind.fields(kind, visit_field); }, instruction);
}

}  // namespace npu::isa
