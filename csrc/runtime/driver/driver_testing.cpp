// Driver: the sanitizer's switch, schedules, injected faults, and recovery.
#include <cstring>

#include "csrc/runtime/driver/driver_state.h"

namespace npu::runtime {

void Driver::State::set_sanitizing(bool enabled) {
  if (!enabled) sanitizer.reset();
  if (enabled && !sanitizer) sanitizer.emplace(allocator, queues, report, config);
  is_sanitizing = enabled;
}

bool Driver::is_sanitizing() const { return state_->is_sanitizing; }

void Driver::set_sanitizing(bool enabled) {
  const std::lock_guard lock(state_->mutex);
  state_->set_sanitizing(enabled);
}

void Driver::throw_report() {
  const std::lock_guard lock(state_->mutex);
  state_->report.throw_if_any();
}

uint64_t Driver::shortcuts_taken() const { return state_->machine.shortcuts_taken(); }

bool Driver::holds_work_back() const { return state_->queues.holds_work(); }

void Driver::set_schedule(Schedule schedule) {
  const std::lock_guard lock(state_->mutex);
  if (!holds_work_back() && schedule.kind != Schedule::Kind::kEager) state_->queues.drain();
  state_->queues.set_schedule(schedule);
}

void Driver::inject_fault(Stream stream, FaultKind kind, int64_t after) {
  state_->queues.check(stream);
  const std::lock_guard lock(state_->mutex);
  state_->faults.plan(stream, kind, after);
}

void Driver::inject_out_of_memory(Stream stream, int64_t after) {
  state_->queues.check(stream);
  const std::lock_guard lock(state_->mutex);
  state_->faults.plan(stream, std::nullopt, after);
}

void Driver::cancel_queued_work(Stream stream) {
  state_->queues.check(stream);
  state_->machine.cancel_queued(stream.queue());
}

void Driver::cancel_queued_work() {
  state_->machine.cancel_queued();
  state_->queues.drain();
  state_->machine.stop_head_start();
}

bool Driver::has_thrown_loss(int device) const {
  const std::lock_guard lock(state_->mutex);
  return state_->faults.has_thrown_loss(device);
}

bool Driver::reset_device(int device) {
  State& state = *state_;
  state.queues.check({device});
  const auto wait_for_device = [&](void (*meanwhile)()) {
    std::vector<Event> ends = state.queues.record_used();
    std::erase_if(ends, [&](Event event) { return event.stream.device != device; });
    for (const Event event : ends) state.queues.wait(event, meanwhile);
    return ends;
  };
  wait_for_device(config().while_waiting);
  if (state.machine.loss(device)) drain();
  const std::lock_guard lock(state.mutex);
  for (const Event event : wait_for_device(nullptr)) {
    if (state.sanitizer) state.sanitizer->order().add_host_wait(event);
  }
  state.loans.collect();
  if (!state.faults.reset(device)) return false;

  // Its contents are made plainly wrong, so that a recovery which forgets to restore a tensor shows.
  state.queues.drain();  // Other devices may be copying into it.
  state.derived.forget_all();
  if (state.recorder) state.recorder->forget_all();
  for (const Block* block : state.allocator.live_blocks(device)) {
    std::memset(state.machine.memory().translate(block->address, block->counted_bytes, isa::Access::kWrite),
                kPoisonByte, block->counted_bytes);
    if (state.sanitizer) state.sanitizer->add_loss(block->address);
  }
  return true;
}

}  // namespace npu::runtime
