#include "device_model/isa/codec.h"

namespace npu::isa {
namespace {

template <size_t Opcode = 0>
Instruction blank_instruction(uint64_t opcode) {
  if constexpr (Opcode == std::variant_size_v<Instruction>) {
    malformed("there is no opcode " + std::to_string(opcode));
  } else {
    return opcode == Opcode ? Instruction(std::in_place_index<Opcode>) : blank_instruction<Opcode + 1>(opcode);
  }
}

}  // namespace

void encode(const Instruction& instruction, std::vector<uint64_t>& words) {
  encode(instruction, words, [&](uint64_t word) { words.push_back(word); });
}

std::vector<Instruction> decode(std::span<const uint64_t> words) {
  std::vector<Instruction> instructions;
  while (!words.empty()) {
    const uint64_t length = words.front() >> 32;
    if (length == 0 || length > words.size()) malformed("an instruction has length " + std::to_string(length));
    Instruction& instruction = instructions.emplace_back(blank_instruction(words.front() & UINT32_MAX));
    WordReader reader{words.subspan(1, length - 1)};
    std::visit([&](auto& kind) { reader.read(kind.kName, kind); }, instruction);
    if (!reader.words.empty()) malformed(std::string("a ") + name_of(instruction) + " instruction has spare words");
    validate(instruction);
    words = words.subspan(length);
  }
  return instructions;
}

void validate(const Instruction& instruction) {
  std::visit([](const auto& kind) { kind.validate(); }, instruction);
}

}  // namespace npu::isa
