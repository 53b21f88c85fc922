#include "device_model/rtl/rtl_device.h"

#include <cstring>

#include "device_model/rtl/model_library.h"

namespace npu::rtl {
namespace {

// What the chip gets in the bytes that it did not ask for.
constexpr uint64_t kIdleBytes = 0xA5A5A5A5A5A5A5A5;

}  // namespace

RtlDevice::RtlDevice(const std::string& library, BusMemory memory, const MemoryTiming& timing)
    : model_(make_model<ChipModel>(library)), memory_(memory) {
  set_timing(timing);
  pins_.reset = true;
  model_->clock(pins_);
  pins_.reset = false;
}

void RtlDevice::set_timing(const MemoryTiming& timing) {
  if (timing.beat_cycles < 1 || timing.latency_cycles < 1) {
    throw std::invalid_argument("the board's memory needs at least a cycle for 8 bytes, and a cycle of latency");
  }
  timing_ = timing;
  random_.seed(timing.seed);
}

uint32_t RtlDevice::read(uint32_t offset) {
  if (pins_.reg_write) tick();
  pins_.reg_offset = offset;
  model_->settle(pins_);
  return pins_.reg_read_data;
}

void RtlDevice::write(uint32_t offset, uint32_t value) {
  if (pins_.reg_write) tick();
  pins_.reg_write = true;
  pins_.reg_offset = offset;
  pins_.reg_write_data = value;
}

void RtlDevice::tick() {
  pins_.mem_answer = !answers_.empty() && answers_.front().cycle <= cycle_ && !stalls();
  pins_.mem_read_data = pins_.mem_answer ? answers_.front().data : kIdleBytes;
  if (pins_.mem_answer) answers_.pop_front();
  pins_.mem_ready = free_cycle_ <= cycle_ && !stalls();
  if (pins_.mem_valid && pins_.mem_ready) serve_request();
  model_->clock(pins_);
  pins_.reg_write = false;
  ++cycle_;
}

void RtlDevice::serve_request() {
  if (pins_.mem_bytes < 1 || pins_.mem_bytes > 8) throw std::logic_error("the RTL asks memory for an impossible size");
  const std::span<std::byte> place = memory_.at(pins_.mem_address, pins_.mem_bytes);
  uint64_t data = kIdleBytes;
  if (pins_.mem_write) {
    std::memcpy(place.data(), &pins_.mem_write_data, place.size());
  } else {
    std::memcpy(&data, place.data(), place.size());
  }
  free_cycle_ = cycle_ + timing_.beat_cycles;
  answers_.push_back({free_cycle_ - 1 + timing_.latency_cycles, data});
}

}  // namespace npu::rtl
