// torch.accelerator.Graph, on the driver's captures.
#include <ATen/core/GraphImplInterface.h>

#include "csrc/backend/driver_instance.h"
#include "csrc/backend/errors.h"
#include "csrc/backend/streams.h"

namespace npu::backend {
namespace {

class Graph final : public at::GraphImplInterface {
 public:
  explicit Graph(const at::GraphImplArgs& /*arguments*/) {}
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() override { Graph::reset(); }

  // Sharing a pool is only a hint, and each graph keeps its own.
  void capture_begin(c10::MempoolId_t /*pool*/, at::GraphCaptureMode /*mode*/) override {
    TORCH_CHECK(capture_ == 0, "This graph already has a capture. Call reset(), or make another graph.");
    device_ = current_device();
    capture_ = driver().begin_capture(current_stream(device_));
  }

  void capture_end() override {
    TORCH_CHECK(capture_ != 0 && !recording_, "capture_end() needs a capture_begin() before it");
    recording_ = driver().end_capture(capture_);
  }

  void instantiate() override { TORCH_CHECK(recording_, "The graph has no finished capture"); }

  void replay() override {
    instantiate();
    translate_errors([&] {
      for (const runtime::Recording::Step& step : recording_->steps) step(current_stream(device_));
    });
  }

  void reset() override {
    if (capture_ != 0 && !recording_ && running_driver() != nullptr) capture_end();
    // In a forked child there is no driver to give the memory back to.
    if (recording_ && running_driver() != nullptr) driver().release_capture(capture_);
    recording_.reset();
    capture_ = 0;
  }

  c10::MempoolId_t pool() const override {
    TORCH_CHECK(recording_, "The graph has no finished capture");
    return {capture_, 0};
  }

  void enable_debug_mode() override {}
  void debug_dump(const std::string& /*path*/) override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "NPU graphs have no dump. Replay one under torch.profiler to see its work.");
  }

 private:
  c10::DeviceIndex device_ = 0;
  uint64_t capture_ = 0;
  std::optional<runtime::Recording> recording_;
};

}  // namespace
}  // namespace npu::backend

// The registry goes by the device's name, which Python sets later.
namespace at {
REGISTER_GRAPH_IMPL(NPU, npu::backend::Graph)
}  // namespace at
