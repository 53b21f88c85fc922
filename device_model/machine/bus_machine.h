// The machine behind the bus's registers, with the features of the RTL. It has no clock: a tick runs a whole command.
#pragma once

#include "device_model/abi/bus_device.h"
#include "device_model/machine/machine.h"

namespace npu {

class BusMachine final : public BusDevice {
 public:
  explicit BusMachine(BusMemory memory);

  uint32_t read(uint32_t offset) override;
  void write(uint32_t offset, uint32_t value) override;
  bool interrupts() const override { return (state_.irq_status & state_.irq_enable) != 0; }
  void tick() override;

  // The queue's next command, if it has one, after those that it depends on.
  void run_next(int queue);

 private:
  struct Ring {
    uint32_t address = 0;
    uint32_t log2 = 0;
    uint32_t fault = 0;
    uint32_t fault_ticket = 0;
    uint64_t completed = 0;
  };
  struct Window {
    uint32_t base = 0;
    uint32_t size_bytes = 0;
    uint32_t writable = 0;
  };
  struct State {
    uint32_t control = 0;
    uint32_t irq_status = 0;
    uint32_t irq_enable = 0;
    int turn = 0;
    std::array<Ring, bus::kResetQueues> rings;
    std::array<Window, bus::kResetWindows> windows;
  };

  void reset();
  uint32_t read_queue(int queue, uint32_t offset) const;
  void write_queue(int queue, uint32_t offset, uint32_t value);
  void write_window(Window& window, uint32_t offset, uint32_t value);
  void publish(int queue, uint32_t ticket);

  BusMemory memory_;
  std::unique_ptr<Machine> machine_;
  State state_;
};

}  // namespace npu
