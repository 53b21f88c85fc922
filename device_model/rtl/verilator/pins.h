// What the libraries that Verilator builds give to the board. Each exports `npu_make_model`, which returns a new one.
#pragma once

#include <cstdint>

namespace npu::rtl {

// The ports of chip/npu.sv.
struct ChipPins {
  bool reset = false;
  bool reg_write = false;
  uint32_t reg_offset = 0;
  uint32_t reg_write_data = 0;
  bool mem_ready = false;
  bool mem_answer = false;
  uint64_t mem_read_data = 0;
  // The outputs. Only the first follows an input within a cycle.
  uint32_t reg_read_data = 0;
  bool irq = false;
  bool mem_valid = false;
  bool mem_write = false;
  uint32_t mem_address = 0;
  uint32_t mem_bytes = 0;
  uint64_t mem_write_data = 0;
};

// The ports of core.sv.
struct CorePins {
  struct Wishbone {
    bool ack = false;
    uint32_t read_data = 0;
    // The outputs.
    bool asks = false;
    bool writes = false;
    uint32_t address = 0;
    uint32_t byte_mask = 0;
    uint32_t write_data = 0;
  };

  bool reset = false;
  bool irq = false;
  Wishbone code;
  Wishbone data;
  // The outputs.
  uint32_t retired = 0;  // The instruction that the last edge retired, or 0.
  bool sleeps = false;
};

class ChipModel {
 public:
  virtual ~ChipModel() = default;
  // Both set the outputs. The second also gives a rising edge.
  virtual void settle(ChipPins& pins) = 0;
  virtual void clock(ChipPins& pins) = 0;
  // Writes every later cycle to a VCD file, which stays open.
  virtual void trace(int descriptor) = 0;
  // Flushes it. Gives the errno of the first write that failed, or 0.
  virtual int end_trace() = 0;
};

class CoreModel {
 public:
  virtual ~CoreModel() = default;
  virtual void clock(CorePins& pins) = 0;
};

}  // namespace npu::rtl
