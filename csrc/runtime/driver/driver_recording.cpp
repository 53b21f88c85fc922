// Driver: recording to a replay package.
#include "csrc/runtime/driver/driver_state.h"

namespace npu::runtime {

void Driver::start_recording(const RecorderOptions& options) {
  const std::lock_guard lock(state_->mutex);
  if (state_->recorder) throw std::runtime_error("the NPU is already being recorded");
  state_->recorder = std::make_unique<Recorder>(options, state_->machine, state_->queues, state_->allocator, config());
  state_->describe_place = options.describe_submitter;
}

bool Driver::is_recording() const {
  const std::lock_guard lock(state_->mutex);
  return state_->recorder != nullptr;
}

void Driver::stop_recording(const std::string& error) {
  const std::lock_guard lock(state_->mutex);
  const std::unique_ptr<Recorder> recorder = std::move(state_->recorder);
  if (!recorder) throw std::runtime_error("the NPU is not being recorded");
  state_->describe_place = nullptr;
  state_->clock.totals();  // It fills in the stamps.
  recorder->finish(error);
}

}  // namespace npu::runtime
