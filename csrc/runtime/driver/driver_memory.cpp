// Driver: allocation and its statistics.
#include <iomanip>
#include <sstream>
#include <utility>

#include "csrc/runtime/driver/driver_state.h"

namespace npu::runtime {

std::string in_mebibytes(int64_t size_bytes) {
  std::ostringstream text;
  text << std::fixed << std::setprecision(2) << static_cast<double>(size_bytes) / (1 << 20) << " MiB";
  return text.str();
}

Address Driver::State::allocate(int64_t size_bytes, Stream stream, CachingAllocator::Owner owner) {
  if (size_bytes == 0) return 0;
  const CachingAllocator::Request request{size_bytes, stream, owner, captures.of(stream)};
  Address address = allocator.try_allocate(request);
  if (address != 0) return address;
  wait_in_call(queues.record_all());
  MemoryStats& stats = allocator.stats(stream.device);
  ++stats.drains;
  if (size_bytes > allocator.limit_bytes(stream.device) - stats.reserved_bytes.current) ++stats.retries;
  address = allocator.allocate_when_idle(request);
  if (address == 0) {
    allocator.release_cached(stream.device);
    address = allocator.allocate_when_idle(request);
  }
  if (address == 0 && size_bytes <= config.memory_limit_bytes) {
    release_caches(stream.device);
    address = allocator.allocate_when_idle(request);
  }
  if (address == 0) {
    fail_allocation(size_bytes, stream.device,
                    "One allocation can be at most " + in_mebibytes(AddressSpace::kMaxRegionBytes) + ".");
  }
  return address;
}

void Driver::State::fail_allocation(int64_t size_bytes, int device, const std::string& note) {
  allocator.count_failure(size_bytes, device);
  const MemoryStats& stats = allocator.stats(device);
  throw OutOfMemory("NPU out of memory. Tried to allocate " + in_mebibytes(size_bytes) + ". NPU " +
                    std::to_string(device) + " has a capacity of " + in_mebibytes(allocator.limit_bytes(device)) +
                    " (TORCH_NPU_MEMORY_LIMIT), of which " + in_mebibytes(stats.reserved_bytes.current) +
                    " is in use. " + note);
}

void Driver::State::release_caches(int device) {
  derived.make_room(device, derived.budget_bytes());
  for (auto& [queue, workspace] : workspaces) {
    if (queue / kStreamsPerDevice == device) allocator.free(std::exchange(workspace, {}).address);
  }
  allocator.release_cached(device);
}

Address Driver::allocate(int64_t size_bytes, Stream stream) {
  state_->queues.check(stream);
  if (size_bytes < 0) throw std::invalid_argument("cannot allocate " + std::to_string(size_bytes) + " bytes");
  if (size_bytes == 0) return 0;
  bool is_counted = false;
  return state_->enter([&] {
    if (!std::exchange(is_counted, true) && state_->faults.fails_allocation(stream)) {
      state_->fail_allocation(size_bytes, stream.device, "This was injected.");
    }
    state_->derived.begin_launch();
    const Address address = state_->allocate(size_bytes, stream, CachingAllocator::Owner::kUser);
    if (state_->sanitizer) {
      state_->sanitizer->add_allocation(address, {WatchedAllocation::Kind::kTensor, size_bytes, stream, state_->site});
    }
    return address;
  });
}

void Driver::free(Address address) noexcept {
  if (address == 0) return;
  const std::lock_guard lock(state_->mutex);
  state_->derived.forget_source(address);
  if (state_->sanitizer) state_->sanitizer->add_free(address);
  state_->allocator.free(address);
}

void Driver::record_stream(Address address, Stream stream) {
  state_->queues.check(stream);
  const std::lock_guard lock(state_->mutex);
  state_->allocator.record_stream(address, stream);
}

void Driver::empty_cache(int device) {
  state_->queues.check({device});
  const std::vector<Event> ends = state_->queues.record_used();
  for (const Event event : ends) state_->queues.wait(event, config().while_waiting);
  for (const Event event : ends) state_->note_reached(event);
  state_->enter([&] {
    state_->wait_in_call(state_->queues.record_all());
    state_->derived.begin_launch();
    state_->loans.collect();
    state_->release_caches(device);
    ++state_->allocator.stats(device).drains;
  });
}

MemoryStats Driver::memory_stats(int device) const {
  state_->queues.check({device});
  const std::lock_guard lock(state_->mutex);
  return state_->allocator.stats(device);
}

void Driver::reset_peak_memory_stats(int device) {
  state_->queues.check({device});
  const std::lock_guard lock(state_->mutex);
  state_->allocator.stats(device).reset_peaks();
}

void Driver::reset_accumulated_memory_stats(int device) {
  state_->queues.check({device});
  const std::lock_guard lock(state_->mutex);
  state_->allocator.stats(device).reset_totals();
}

void Driver::set_memory_limit(int device, int64_t size_bytes) {
  state_->queues.check({device});
  const std::lock_guard lock(state_->mutex);
  state_->allocator.limit_bytes(device) = size_bytes;
}

void Driver::observe_memory(MemoryObserver observer) {
  const std::lock_guard lock(state_->mutex);
  state_->allocator.set_observer(observer);
}

Address Driver::import_memory(std::span<std::byte> memory, bool is_writable) {
  if (memory.empty()) return 0;
  const std::lock_guard lock(state_->mutex);
  const Address address =
      state_->machine.memory().import(memory, is_writable ? isa::Access::kWrite : isa::Access::kRead);
  if (address == 0) throw OutOfMemory("the NPU cannot map " + std::to_string(memory.size()) + " bytes at once");
  if (state_->recorder) state_->recorder->forget(address);
  return address;
}

void Driver::release_import(Address address, std::span<const Event> uses) {
  for (const Event use : uses) state_->queues.wait(use);
  const std::lock_guard lock(state_->mutex);
  if (address != 0) state_->machine.memory().unmap(address);
}

void Driver::release_import_later(Address address, const std::shared_ptr<const void>& owner) {
  const std::lock_guard lock(state_->mutex);
  AddressSpace& memory = state_->machine.memory();
  const std::shared_ptr<const void> import(owner.get(),
                                           [&memory, address, owner](const void*) { memory.unmap(address); });
  // Each busy stream keeps it by a loan of no bytes.
  for (const Event end : state_->queues.record_all()) {
    state_->loans.lend({}, isa::Access::kRead, import, [&](Address) { return end; });
  }
}

bool Driver::seen_unchanged(Address address) {
  const std::lock_guard lock(state_->mutex);
  Block* block = state_->allocator.find(address);
  return block != nullptr && std::exchange(block->generation_last_asked, block->generation) == block->generation;
}

}  // namespace npu::runtime
