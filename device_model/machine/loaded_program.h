#pragma once

#include "device_model/engines/engine.h"
#include "device_model/machine/address_space.h"
#include "device_model/program/executable.h"

namespace npu {

// A program that has been decoded, proved to stay inside its buffers, and prepared for the engines.
class LoadedProgram {
 public:
  // Throws Fault if the program is malformed.
  explicit LoadedProgram(const Program& program);

  size_t instruction_count() const { return routines_.size(); }

  // `words` binds the arguments, then the arena. Checks them all before the first instruction runs. If `seconds` is
  // not null, it receives a double for each instruction.
  void run(std::span<uint64_t> words, const AddressSpace& memory, ThreadPool& pool, std::byte* seconds) const;

 private:
  struct Buffer {
    Argument argument;
    int64_t alignment_bytes = 1;
  };

  void check_operands(const isa::Instruction& instruction);

  std::vector<Buffer> buffers_;
  std::vector<Routine> routines_;
  std::vector<std::string> origins_;
};

}  // namespace npu
