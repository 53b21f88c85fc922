#include "csrc/runtime/deploy/job.h"

#include <algorithm>
#include <utility>

namespace npu::runtime {
namespace {

std::mutex buffers_mutex;

}  // namespace

HostBuffer::HostBuffer(Driver& driver, std::span<std::byte> memory, bool is_writable)
    : driver_(driver),
      memory_(memory),
      is_writable_(is_writable),
      address_(driver.import_memory(memory, is_writable)) {}

void HostBuffer::release() {
  std::unique_lock lock(buffers_mutex);
  if (std::exchange(is_released_, true)) return;
  lock.unlock();
  for (const auto& use : std::exchange(uses_, {})) use->await();
  driver_.release_import(address_, {});
}

Job::Job(std::shared_ptr<Model> model, const Entry& entry, std::shared_ptr<RunQueue> queue)
    : model_(std::move(model)), entry_(&entry), queue_(std::move(queue)), input_types_(entry.inputs.size()) {
  for (const ModelInput& input : entry.inputs) slots_.push_back({"input '" + input.name + "'", input.is_written});
  for (const ModelOutput& output : entry.outputs) slots_.push_back({"output '" + output.name + "'", true});
}

std::span<std::byte> Job::memory_of(const Slot& slot, const TensorType& type) {
  const auto require = [&](bool holds, const char* problem) {
    if (!holds) throw std::invalid_argument(slot.name + problem);
  };
  require(slot.buffer != nullptr, " is not bound");
  require(!slot.is_written || slot.buffer->is_writable_, " is written, but its buffer is read-only");
  const std::span<std::byte> memory = slot.buffer->memory_;
  require(reinterpret_cast<uintptr_t>(memory.data()) % size_bytes(type.dtype) == 0, " is not aligned for its elements");
  const int64_t needed = *tensor_bytes(type.dtype, type.sizes);
  if (std::ssize(memory) < needed) {
    throw std::invalid_argument(slot.name + " needs " + std::to_string(needed) + " bytes, but its buffer has " +
                                std::to_string(memory.size()));
  }
  return memory.first(needed);
}

void Job::bind_input(size_t index, std::shared_ptr<HostBuffer> buffer, TensorType type) {
  check_input(*entry_, index, type);
  Slot slot{slots_[index].name, slots_[index].is_written, std::move(buffer)};
  memory_of(slot, type);
  if (type.sizes != input_types_[index].sizes) plan_ = nullptr;
  slots_[index] = std::move(slot);
  input_types_[index] = std::move(type);
}

void Job::bind_output(size_t index, std::shared_ptr<HostBuffer> buffer) {
  slots_.at(input_types_.size() + index).buffer = std::move(buffer);
}

const std::vector<TensorType>& Job::output_types() {
  if (!plan_) {
    for (size_t index = 0; index < input_types_.size(); ++index) memory_of(slots_[index], input_types_[index]);
    const std::shared_ptr<const Model::Plan> plan = model_->plan(*entry_, input_types_);
    output_types_ = largest_outputs(*model_, plan);
    plan_ = plan;
  }
  return output_types_;
}

const std::vector<TensorType>& Job::result_types() const {
  if (!last_run_) throw std::invalid_argument("the job has not run");
  last_run_->synchronize();
  return *result_types_;
}

std::shared_ptr<Run> Job::submit(std::list<Fence> after) {
  const std::vector<TensorType>& outputs = output_types();
  const size_t input_count = input_types_.size();
  std::vector<std::span<std::byte>> memories;
  std::vector<Address> addresses;
  const std::lock_guard lock(buffers_mutex);
  for (size_t index = 0; index < slots_.size(); ++index) {
    const Slot& slot = slots_[index];
    const std::span own = memory_of(slot, index < input_count ? input_types_[index] : outputs[index - input_count]);
    if (slot.buffer->is_released_) throw std::invalid_argument(slot.name + " is bound to a buffer that was freed");
    for (size_t other = 0; other < index; ++other) {
      const std::span theirs = memories[other];
      const bool overlap = std::max(own.data(), theirs.data(), std::less()) <
                           std::min(own.data() + own.size(), theirs.data() + theirs.size(), std::less());
      if (overlap && (slot.is_written || slots_[other].is_written)) {
        throw std::invalid_argument(slot.name + " overlaps " + slots_[other].name);
      }
    }
    memories.push_back(own);
    addresses.push_back(slot.buffer->address_);
  }
  const auto results = std::make_shared<std::vector<TensorType>>(outputs);
  const auto place = [results, addresses, input_count, entry = entry_](size_t index, const TensorType& type) {
    TensorType& room = (*results)[index];
    if (tensor_bytes(type.dtype, type.sizes) > tensor_bytes(room.dtype, room.sizes)) {
      throw std::invalid_argument("output '" + entry->outputs[index].name + "' has the shape " + to_string(type.sizes) +
                                  ", which is over its bound");
    }
    room = type;
    return addresses[input_count + index];
  };
  addresses.resize(input_count);
  // The model is held first, so that it outlives the run's memory.
  const auto stages = std::make_shared<std::pair<std::shared_ptr<Model>, ModelRun>>(
      std::piecewise_construct, std::tuple(model_), std::forward_as_tuple(*model_, plan_, std::move(addresses), place));
  std::shared_ptr<Run> run = queue_->add([stages](Stream stream) { stages->second.submit_stage(stream); },
                                         std::move(after), [stages] { return stages->second.is_submitted(); });
  last_run_ = run;
  result_types_ = results;
  for (const Slot& slot : slots_) {
    auto& uses = slot.buffer->uses_;
    while (!uses.empty() && uses.front()->has_ended()) uses.pop_front();
    uses.push_back(run);
  }
  return run;
}

}  // namespace npu::runtime
