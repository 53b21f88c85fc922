#pragma once

#include "device_model/machine/loaded_program.h"

namespace npu {

// A loop often uploads its inputs and then launches the same program, after Python has spent a millisecond on checks.
// Once the device has seen that, it starts the program as soon as the inputs arrive. It goes only as far as the
// instructions write nothing but the arena, and has an arena of its own, so a wrong guess changes no device memory.
// The launch goes on from there if it reads the same addresses, and no other command has come between.
//
// The thread that runs commands must tell it of every one that may write.
class HeadStart {
 public:
  explicit HeadStart(const AddressSpace& memory) : memory_(memory) {}

  void note_copy(uint64_t destination, uint64_t size_bytes);
  // Returns what has been done of it.
  LoadedProgram::Progress note_launch(const std::shared_ptr<const LoadedProgram>& program,
                                      std::span<const uint64_t> words);
  void note_other();

  // For any thread. Returns once nothing is running early, and what has run so far will not be used.
  void stop();

  bool is_due() const { return is_due_; }
  // `is_wanted` is asked before each instruction.
  void run(ThreadPool& pool, const std::function<bool()>& is_wanted);

 private:
  struct Copy {
    uint64_t destination;  // 0 for the host's memory.
    uint64_t size_bytes;
  };
  // A launch, and the copies between it and the launch before.
  struct Habit {
    std::weak_ptr<const LoadedProgram> program;
    std::vector<uint64_t> words;
    std::vector<Copy> copies;
    uint64_t release_count = 0;  // While the memory has this one, all that the words name is still mapped.
    bool is_confirmed = false;
  };

  void guess();
  void drop_guess();
  bool is_guess_current() const;
  void free_arena();
  bool is_worth_learning(const LoadedProgram& program, std::span<const uint64_t> words) const;

  const AddressSpace& memory_;
  Habit habit_;
  std::vector<Copy> copies_;
  std::vector<uint64_t> guess_;  // The words of the launch that should come next, if any should.
  std::atomic<uint64_t> stop_count_ = 0;
  uint64_t stop_count_at_guess_ = 0;
  bool is_due_ = false;
  size_t done_ = 0;
  HostHeap heap_;
  std::span<std::byte> arena_;
};

}  // namespace npu
