// The RTL, with the memory on its port.
#pragma once

#include <deque>
#include <memory>
#include <random>

#include "device_model/abi/bus_device.h"
#include "device_model/rtl/verilator/pins.h"

namespace npu::rtl {

struct MemoryTiming {
  int beat_cycles = 1;     // For each request, of up to 8 bytes.
  int latency_cycles = 1;  // From the end of those to its answer. At least 1.
  int stall_percent = 0;   // The chance, in each cycle, that memory takes no request, and that it holds back an answer.
  uint32_t seed = 0;
};

class RtlDevice final : public BusDevice {
 public:
  RtlDevice(const std::string& library, BusMemory memory, const MemoryTiming& timing);

  uint32_t read(uint32_t offset) override;
  // It takes effect in the next tick. A read or another write before then lets that tick pass.
  void write(uint32_t offset, uint32_t value) override;
  bool interrupts() const override { return pins_.irq; }
  void tick() override;

  void set_timing(const MemoryTiming& timing);
  ChipModel& model() { return *model_; }
  uint64_t cycles() const { return cycle_; }

 private:
  struct Answer {
    uint64_t cycle;
    uint64_t data;
  };

  bool stalls() { return timing_.stall_percent > 0 && random_() % 100 < timing_.stall_percent; }
  void serve_request();

  std::unique_ptr<ChipModel> model_;
  BusMemory memory_;
  MemoryTiming timing_;
  std::minstd_rand random_;
  ChipPins pins_;
  std::deque<Answer> answers_;
  uint64_t cycle_ = 0;
  uint64_t free_cycle_ = 0;
};

}  // namespace npu::rtl
