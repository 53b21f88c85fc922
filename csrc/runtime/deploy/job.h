// Runs a model on the host's own memory.
#pragma once

#include "csrc/runtime/deploy/model_run.h"
#include "csrc/runtime/deploy/run_queue.h"

namespace npu::runtime {

// Host memory that the device can reach. Its methods and its runs are ordered by one lock for all buffers.
class HostBuffer {
 public:
  HostBuffer(Driver& driver, std::span<std::byte> memory, bool is_writable);
  HostBuffer(const HostBuffer&) = delete;
  HostBuffer& operator=(const HostBuffer&) = delete;
  ~HostBuffer() { release(); }

  // Waits for the runs that use it, and ends the device's access.
  void release();

 private:
  friend class Job;

  Driver& driver_;
  std::span<std::byte> memory_;
  bool is_writable_;
  Address address_;
  bool is_released_ = false;
  std::deque<std::shared_ptr<const Run>> uses_;  // All that may not have ended, the oldest first.
};

// Each method throws std::invalid_argument, naming the tensor, if a binding is wrong or missing.
class Job {
 public:
  // `entry` is one of the model's.
  Job(std::shared_ptr<Model> model, const Entry& entry, std::shared_ptr<RunQueue> queue);

  const Entry& entry() const { return *entry_; }
  void bind_input(size_t index, std::shared_ptr<HostBuffer> buffer, TensorType type);
  void bind_output(size_t index, std::shared_ptr<HostBuffer> buffer);
  // Where the data chooses a size, these have the greatest.
  const std::vector<TensorType>& output_types();
  std::shared_ptr<Run> submit(std::list<Fence> after = {});
  // What the last run gave. It waits for that, and throws its failure.
  const std::vector<TensorType>& result_types() const;

 private:
  struct Slot {
    std::string name;
    bool is_written;
    std::shared_ptr<HostBuffer> buffer;
  };

  static std::span<std::byte> memory_of(const Slot& slot, const TensorType& type);

  std::shared_ptr<Model> model_;
  const Entry* entry_;
  std::shared_ptr<RunQueue> queue_;
  std::vector<Slot> slots_;  // The inputs, then the outputs.
  std::vector<TensorType> input_types_;
  std::shared_ptr<const Model::Plan> plan_;
  std::vector<TensorType> output_types_;
  std::shared_ptr<Run> last_run_;
  std::shared_ptr<const std::vector<TensorType>> result_types_;
};

}  // namespace npu::runtime
