#pragma once

#include "device_model/engines/matrix/stripes.h"
#include "device_model/isa/fault.h"
#include "device_model/machine/address_space.h"
#include "device_model/program/executable.h"

namespace npu {

// A program that has been decoded, proved to stay inside its buffers, and prepared for the engines.
class LoadedProgram {
 public:
  static constexpr int64_t kMaxJumpsBack = 1 << 24;

  // Throws Fault if the program is malformed.
  explicit LoadedProgram(const Program& program);

  size_t instruction_count() const { return steps_.size(); }

  // An index log has the span of each index operand of each gather and scatter, end to end. In a loop it has
  // those of the last pass.
  int64_t index_log_bytes() const { return index_log_bytes_; }

  // A launch has a word for each argument, and then one for the arena.
  size_t word_count() const { return buffers_.size(); }
  const Argument& argument(size_t word) const { return buffers_[word].argument; }

  // The instructions that have run already, in this arena and not the launch's.
  struct Progress {
    size_t instructions = 0;
    std::byte* arena = nullptr;
  };
  struct RunOptions {
    std::byte* seconds = nullptr;  // Receives a double for each instruction, over all of its runs.
    std::byte* index_log = nullptr;
    std::chrono::milliseconds watchdog{0};  // Checked after each instruction, unless it is 0.
    std::function<bool()> is_cancelled;     // Asked at each jump back, if it is given.
    Progress progress;
  };
  // `words` binds the arguments, then the arena. Checks them all before the first instruction runs.
  void run(std::span<uint64_t> words, const AddressSpace& memory, ThreadPool& pool, const RunOptions& options) const;

  // Runs the first instructions, while `may_go_on`, up to one that jumps or uses an argument that is written. Returns
  // how many ran.
  size_t start_early(std::span<uint64_t> words, std::byte* arena, const AddressSpace& memory, ThreadPool& pool,
                     const std::function<bool()>& may_go_on) const;
  bool can_start_early() const { return early_steps_ > 1; }

  // `fault`, with the instruction and its origin added to the message.
  Fault blame(const Fault& fault, size_t instruction) const;

 private:
  struct Buffer {
    Argument argument;
    int64_t alignment_bytes = 1;
    std::optional<size_t> first_user;
  };
  struct Step {
    Routine routine;
    const char* name;
    std::vector<isa::Operand> indices;
    int64_t log_offset_bytes;
    std::optional<isa::Jump> jump;
  };

  void check_operands(const isa::Instruction& instruction);
  static void allow_jump_back(int64_t count, const RunOptions& options);
  std::byte* bind(size_t buffer, uint64_t& word, const AddressSpace& memory) const;

  std::vector<Buffer> buffers_;
  std::vector<Step> steps_;
  std::vector<std::unique_ptr<const Stripes>> stripes_;  // By their first step.
  size_t early_steps_ = 0;
  int64_t index_log_bytes_ = 0;
  Program named_;  // Only what describes its instructions.
};

}  // namespace npu
