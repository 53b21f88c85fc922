#include <Vcore.h>

#include "pins.h"

namespace npu::rtl {
namespace {

class VerilatedCore final : public CoreModel {
 public:
  // Verilator ends a model in the thread's current context, which may be that of a board that is gone.
  ~VerilatedCore() override { Verilated::threadContextp(&context_); }

  void clock(CorePins& pins) override {
    Verilated::threadContextp(&context_);
    top_.clock = 0;
    top_.reset = pins.reset;
    top_.irq = pins.irq;
    top_.code_ack = pins.code.ack;
    top_.code_read_data = pins.code.read_data;
    top_.data_ack = pins.data.ack;
    top_.data_read_data = pins.data.read_data;
    top_.eval();
    pins.retired = top_.retiring;
    top_.clock = 1;
    top_.eval();
    pins.code = {.asks = top_.code_asks != 0, .address = top_.code_address};
    pins.data = {.asks = top_.data_asks != 0,
                 .writes = top_.data_writes != 0,
                 .address = top_.data_address,
                 .byte_mask = top_.data_byte_mask,
                 .write_data = top_.data_write_data};
    pins.sleeps = top_.sleeps;
  }

 private:
  VerilatedContext context_;
  Vcore top_{&context_};
};

}  // namespace
}  // namespace npu::rtl

extern "C" __attribute__((visibility("default"))) npu::rtl::CoreModel* npu_make_model() {
  return new npu::rtl::VerilatedCore;
}
