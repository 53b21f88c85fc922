#include <Vnpu.h>
#include <unistd.h>
#include <verilated_vcd_c.h>

#include <cerrno>
#include <memory>

#include "pins.h"

namespace npu::rtl {
namespace {

// Verilator's own file aborts the process when the disk is full.
struct TraceFile final : VerilatedVcdFile {
  int descriptor = -1;
  int error = 0;

  bool open(const std::string& /*name*/) override { return true; }
  void close() override {}
  ssize_t write(const char* bytes, ssize_t count) override {
    const ssize_t written = error == 0 ? ::write(descriptor, bytes, count) : count;
    if (written >= 0 || errno == EINTR) return std::max<ssize_t>(written, 0);
    error = errno;
    return count;
  }
};

// Flip-flops and SRAM start with noise, so that nothing works by starting at zero.
struct NoisyContext : VerilatedContext {
  NoisyContext() {
    randReset(2);
    randSeed(1);
    traceEverOn(true);
  }
};

class VerilatedChip final : public ChipModel {
 public:
  // Verilator ends a model in the thread's current context, which may be that of a board that is gone.
  ~VerilatedChip() override { Verilated::threadContextp(&context_); }

  void settle(ChipPins& pins) override {
    drive(pins);
    pins.reg_read_data = top_.reg_read_data;
  }

  void clock(ChipPins& pins) override {
    drive(pins);
    dump();
    top_.clock = 1;
    top_.eval();
    dump();
    pins.irq = top_.irq;
    pins.mem_valid = top_.mem_valid;
    pins.mem_write = top_.mem_write;
    pins.mem_address = top_.mem_address;
    pins.mem_bytes = top_.mem_bytes;
    pins.mem_write_data = top_.mem_write_data;
  }

  void trace(int descriptor) override {
    Verilated::threadContextp(&context_);
    file_.descriptor = descriptor;
    trace_ = std::make_unique<VerilatedVcdC>(&file_);
    top_.trace(trace_.get(), 99);
    trace_->open("waveform");
  }

  int end_trace() override {
    trace_.reset();
    return file_.error;
  }

 private:
  static constexpr uint64_t kHalfCycleNanoseconds = 5;

  void drive(const ChipPins& pins) {
    Verilated::threadContextp(&context_);
    top_.clock = 0;
    top_.reset = pins.reset;
    top_.reg_write = pins.reg_write;
    top_.reg_offset = pins.reg_offset;
    top_.reg_write_data = pins.reg_write_data;
    top_.mem_ready = pins.mem_ready;
    top_.mem_answer = pins.mem_answer;
    top_.mem_read_data = pins.mem_read_data;
    top_.eval();
  }

  void dump() {
    if (trace_) trace_->dump(nanoseconds_ += kHalfCycleNanoseconds);
  }

  NoisyContext context_;
  Vnpu top_{&context_};
  TraceFile file_;
  std::unique_ptr<VerilatedVcdC> trace_;
  uint64_t nanoseconds_ = 0;
};

}  // namespace
}  // namespace npu::rtl

extern "C" __attribute__((visibility("default"))) npu::rtl::ChipModel* npu_make_model() {
  return new npu::rtl::VerilatedChip;
}
