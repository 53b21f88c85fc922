// A RISC-V core that runs the firmware of csrc/riscv, an NPU, and the memory that they share, all on one clock.
// The host puts data in that memory, and gives the firmware jobs.
#pragma once

#include <functional>
#include <vector>

#include "device_model/rtl/posted_writes.h"
#include "device_model/rtl/rtl_device.h"
#include "device_model/targets/target.h"

namespace npu::rtl {

// The name of the target that describes the RTL.
inline constexpr const char* kTargetName = "rtl-8x8";

// That of a target's DRAM, in whole cycles.
MemoryTiming memory_timing(const Target& target);

// Not thread-safe. Its methods throw std::runtime_error if the firmware stops or hangs, and it is useless after that.
class Board {
 public:
  struct Options {
    std::string core_library;
    std::string chip_library;  // If it is empty, the C++ machine takes the RTL's place.
    std::string firmware;      // The bytes from address 0.
    MemoryTiming memory;
    int most_write_delay_cycles = 0;
    uint32_t seed = 0;
    int waveform_descriptor = -1;
    std::function<void()> poll;  // Called now and then. It may throw, to end a run.
  };
  struct Outcome {
    std::optional<FaultKind> fault;  // The first.
    uint32_t busy_cycles = 0;
  };

  // A job's commands take the start of the application's memory, and its data may have the rest.
  static constexpr uint32_t kMaxJobBytes = 16 << 20;
  static constexpr uint32_t kDataAddress = bus::kBoardUserDram + kMaxJobBytes;
  static constexpr uint32_t kDataBytes = bus::kBoardUserDramBytes - kMaxJobBytes;

  // Runs the firmware until it has checked the device.
  explicit Board(Options options);
  ~Board();

  const BusMemory& memory() const { return memory_; }
  // Whole commands with no dependencies. The firmware submits them one by one, and waits for the last.
  Outcome run(std::span<const uint64_t> commands, uint64_t most_cycles);
  // What the firmware reported in its last job, or at its start.
  const std::vector<uint32_t>& reports() const { return reports_; }
  uint64_t cycles() const { return cycle_; }
  // Throws std::system_error if the waveform could not be written.
  void end_waveform();

 private:
  void run_until_done(uint64_t most_cycles);
  void tick();
  void serve_data(CorePins::Wishbone& port);
  uint32_t read_device(uint32_t address);
  void deliver(const PostedWrites::Write& write);
  uint32_t& local_word(uint32_t address);

  Options options_;
  std::vector<uint32_t> local_;
  std::unique_ptr<std::byte, void (*)(void*)> dram_;
  BusMemory memory_;
  std::unique_ptr<CoreModel> core_;
  std::unique_ptr<BusDevice> device_;
  ChipModel* traced_ = nullptr;
  PostedWrites posted_;
  CorePins pins_;
  uint64_t cycle_ = 0;
  int waited_cycles_ = 0;  // By the core's present access of data.
  int quiet_cycles_ = 0;
  uint32_t job_words_ = 0;
  std::vector<uint32_t> reports_;
  std::optional<uint32_t> ending_;
};

}  // namespace npu::rtl
