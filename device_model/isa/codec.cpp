#include "device_model/isa/codec.h"

#include "device_model/isa/fault.h"

namespace npu::isa {
namespace {

[[noreturn]] void malformed(const std::string& problem) {
  throw Fault(FaultKind::kMalformedProgram, "cannot decode the program: " + problem);
}

struct Writer {
  std::vector<uint64_t>& words;

  template <class T>
  void write(const T& value) {
    if constexpr (std::is_same_v<T, float>) {
      words.push_back(std::bit_cast<uint32_t>(value));
    } else if constexpr (std::is_scalar_v<T>) {
      words.push_back(static_cast<uint64_t>(value));
    } else if constexpr (requires { value.has_value(); }) {
      write(value.has_value());
      if (value) write(*value);
    } else if constexpr (requires { value.size(); }) {
      write(value.size());
      for (const auto& element : value) write(element);
    } else {
      T::fields(value, [&](const char*, const auto& field, Access) { write(field); });
    }
  }
};

struct Reader {
  std::span<const uint64_t> words;

  uint64_t next(const char* field, uint64_t most = UINT64_MAX) {
    if (words.empty()) malformed(std::string("an instruction ends before its ") + field);
    const uint64_t word = words.front();
    if (word > most) malformed(std::string(field) + " cannot be " + std::to_string(word));
    words = words.subspan(1);
    return word;
  }

  template <class T>
  void read(const char* field, T& value) {
    if constexpr (std::is_same_v<T, float>) {
      value = std::bit_cast<float>(static_cast<uint32_t>(next(field, UINT32_MAX)));
    } else if constexpr (std::is_same_v<T, bool>) {
      value = next(field, 1) == 1;
    } else if constexpr (std::is_enum_v<T>) {
      value = static_cast<T>(next(field, kNames<T>.size() - 1));
    } else if constexpr (std::is_scalar_v<T>) {
      value = static_cast<T>(next(field));
    } else if constexpr (requires { value.has_value(); }) {
      if (next(field, 1) == 1) read(field, value.emplace());
    } else if constexpr (requires { value.size(); }) {
      value.resize(next(field, words.size()));
      for (auto& element : value) read(field, element);
    } else {
      T::fields(value, [&](const char* name, auto& member, Access) { read(name, member); });
    }
  }
};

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
  const size_t start = words.size();
  words.push_back(instruction.index());
  std::visit([&](const auto& kind) { Writer{words}.write(kind); }, instruction);
  words[start] |= uint64_t{words.size() - start} << 32;
}

std::vector<Instruction> decode(std::span<const uint64_t> words) {
  std::vector<Instruction> instructions;
  while (!words.empty()) {
    const uint64_t length = words.front() >> 32;
    if (length == 0 || length > words.size()) malformed("an instruction has length " + std::to_string(length));
    Instruction& instruction = instructions.emplace_back(blank_instruction(words.front() & UINT32_MAX));
    Reader reader{words.subspan(1, length - 1)};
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
