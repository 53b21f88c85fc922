#include "device_model/machine/loaded_program.h"

#include <chrono>
#include <cstring>

#include "device_model/isa/codec.h"
#include "device_model/isa/fault.h"

namespace npu {

LoadedProgram::LoadedProgram(const Program& program) : origins_(program.origins) {
  for (const Argument& argument : program.arguments) buffers_.push_back({argument});
  buffers_.push_back({{Argument::Kind::kWrite, program.arena_bytes}});
  for (const Buffer& buffer : buffers_) {
    const auto [kind, size] = buffer.argument;
    if (size < 0 || size > (kind == Argument::Kind::kImmediate ? 8 : AddressSpace::kMaxRegionBytes)) {
      throw Fault(FaultKind::kMalformedProgram, "a buffer cannot have " + std::to_string(size) + " bytes");
    }
  }
  for (const isa::Instruction& instruction : isa::decode(program.words)) {
    check_operands(instruction);
    routines_.push_back(prepare(instruction));
  }
}

void LoadedProgram::check_operands(const isa::Instruction& instruction) {
  isa::for_each_operand(instruction, [&](const isa::Operand& operand, isa::Access access) {
    if (operand.buffer == isa::kNoBuffer) return;
    const auto fail = [&](const char* problem) {
      throw Fault(FaultKind::kMalformedProgram, "instruction " + std::to_string(routines_.size()) + " (" +
                                                    isa::name_of(instruction) + ") " + problem + " buffer " +
                                                    std::to_string(operand.buffer));
    };
    if (operand.buffer < 0 || operand.buffer >= std::ssize(buffers_)) fail("names the missing");
    Buffer& buffer = buffers_[operand.buffer];
    if (operand.end_bytes() > buffer.argument.size_bytes) fail("passes the end of");
    if (access == isa::Access::kWrite && buffer.argument.kind != Argument::Kind::kWrite) fail("writes the read-only");
    buffer.alignment_bytes = std::max(buffer.alignment_bytes, size_bytes(operand.dtype));
  });
}

void LoadedProgram::run(std::span<uint64_t> words, const AddressSpace& memory, ThreadPool& pool,
                        std::byte* seconds) const {
  if (words.size() != buffers_.size()) {
    throw Fault(FaultKind::kMalformedCommand, "a launch binds " + std::to_string(words.size()) +
                                                  " buffers, but its program has " + std::to_string(buffers_.size()));
  }
  thread_local std::vector<std::byte*> pointers;
  pointers.assign(words.size(), nullptr);
  for (size_t index = 0; index < words.size(); ++index) {
    const auto [kind, size] = buffers_[index].argument;
    if (kind == Argument::Kind::kImmediate) {
      pointers[index] = reinterpret_cast<std::byte*>(&words[index]);
    } else if (size > 0) {
      const auto access = kind == Argument::Kind::kWrite ? isa::Access::kWrite : isa::Access::kRead;
      pointers[index] = memory.translate(words[index], size, access);
      if ((reinterpret_cast<uintptr_t>(pointers[index]) & (buffers_[index].alignment_bytes - 1)) != 0) {
        throw Fault(FaultKind::kPageFault, "buffer " + std::to_string(index) + " is not aligned for its elements");
      }
    }
  }

  using Clock = std::chrono::steady_clock;
  const EngineContext context{pointers, pool};
  for (size_t index = 0; index < routines_.size(); ++index) {
    const Clock::time_point start = seconds != nullptr ? Clock::now() : Clock::time_point();
    try {
      routines_[index](context);
    } catch (const Fault& fault) {
      if (index >= origins_.size()) throw;
      throw Fault(fault.kind(), std::string(fault.what()) + ", in " + origins_[index]);
    }
    if (seconds != nullptr) {
      const double elapsed = std::chrono::duration<double>(Clock::now() - start).count();
      std::memcpy(seconds + index * sizeof elapsed, &elapsed, sizeof elapsed);
    }
  }
}

}  // namespace npu
