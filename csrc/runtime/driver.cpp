#include "csrc/runtime/driver.h"

#include <array>
#include <cstring>
#include <iomanip>
#include <sstream>
#include <utility>

#include "csrc/runtime/derived_constants.h"

namespace npu::runtime {
namespace {

using Owner = CachingAllocator::Owner;

// Uploads up to this size travel inside their command, so the host need not wait for them.
constexpr size_t kInlineUploadBytes = 16 << 10;

std::string in_mebibytes(int64_t size_bytes) {
  std::ostringstream text;
  text << std::fixed << std::setprecision(2) << static_cast<double>(size_bytes) / (1 << 20) << " MiB";
  return text.str();
}

}  // namespace

// Methods expect `mutex` to be held unless they say otherwise. The device never takes it, so waiting under it is safe.
struct Driver::State {
  explicit State(const Config& config)
      : config(config),
        machine({.queue_count = config.device_count * kStreamsPerDevice, .threads = config.threads}),
        queues(machine, config),
        allocator(machine.memory(), queues, config),
        loader(machine, queues),
        derived(allocator, config) {}

  // A block of the driver's own, freed in stream order when this goes out of scope.
  struct Scratch {
    Scratch(State& state, int64_t size_bytes, Stream stream)
        : allocator(state.allocator), address(state.allocate(size_bytes, stream, Owner::kDriver)) {}
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;
    ~Scratch() { allocator.free(address); }

    CachingAllocator& allocator;
    Address address;
  };

  Address allocate(int64_t size_bytes, Stream stream, Owner owner) {
    if (size_bytes == 0) return 0;
    Address address = allocator.try_allocate(size_bytes, stream, owner);
    if (address == 0) {
      allocator.release_cached(stream.device);
      address = allocator.try_allocate(size_bytes, stream, owner);
    }
    if (address == 0 && size_bytes <= config.memory_limit_bytes) {
      release_caches(stream.device);
      address = allocator.try_allocate(size_bytes, stream, owner);
    }
    if (address != 0) return address;
    MemoryStats& stats = allocator.stats(stream.device);
    ++stats.out_of_memory_errors;
    throw OutOfMemory("NPU out of memory. Tried to allocate " + in_mebibytes(size_bytes) + ". NPU " +
                      std::to_string(stream.device) + " has a capacity of " + in_mebibytes(config.memory_limit_bytes) +
                      " (TORCH_NPU_MEMORY_LIMIT), of which " + in_mebibytes(stats.reserved_bytes.current) +
                      " is in use. One allocation can be at most " + in_mebibytes(AddressSpace::kMaxRegionBytes) + ".");
  }

  void release_caches(int device) {
    derived.make_room(device, derived.budget_bytes());
    allocator.release_cached(device);
  }

  Event submit_launch(const ResidentProgram& program, std::span<const uint64_t> arguments, Address profile,
                      Stream stream, std::span<const Event> after) {
    const Scratch arena(*this, program.arena_bytes, stream);
    payload.assign({program.id, profile});
    payload.insert(payload.end(), arguments.begin(), arguments.end());
    payload.push_back(arena.address);
    const Event event = queues.submit(stream, CommandKind::kLaunch, payload, after);
    queues.counters().instructions += program.instruction_count;
    for (const int index : program.written) allocator.note_write(arguments[index], event);
    return event;
  }

  const DerivedConstants::Entry& derive(const LoadedExecutable::Constant& constant, std::span<const uint64_t> arguments,
                                        Stream stream) {
    key.assign({constant.program->id, static_cast<uint64_t>(stream.device)});
    for (const int source : constant.sources) key.push_back(arguments[source]);
    if (const DerivedConstants::Entry* entry = derived.find(key)) return *entry;

    // The entry will claim to reflect every write submitted so far, also those on other streams.
    std::vector<uint64_t> words;
    std::vector<Event> writes;
    for (const int source : constant.sources) {
      words.push_back(arguments[source]);
      if (const Block* block = allocator.find(arguments[source])) {
        writes.insert(writes.end(), block->last_writes.begin(), block->last_writes.end());
      }
    }
    const int64_t size_bytes = constant.program->arguments.back().size_bytes;
    derived.make_room(stream.device, size_bytes);
    Scratch result(*this, size_bytes, stream);
    words.push_back(result.address);
    const Event ready = submit_launch(*constant.program, words, 0, stream, writes);
    return derived.add(key, constant.program, std::exchange(result.address, 0), ready);
  }

  Event launch(const LoadedExecutable& executable, std::span<const uint64_t> arguments, Address profile,
               Stream stream) {
    if (arguments.size() + executable.constants.size() != executable.main->arguments.size()) {
      throw std::invalid_argument("the executable does not take " + std::to_string(arguments.size()) + " arguments");
    }
    derived.begin_launch();
    if (executable.constants.empty()) return submit_launch(*executable.main, arguments, profile, stream, {});
    if (executable.constant_bytes > derived.budget_bytes()) {
      throw OutOfMemory("NPU out of memory. The derived constants need " + in_mebibytes(executable.constant_bytes) +
                        ", which is more than half of TORCH_NPU_MEMORY_LIMIT.");
    }
    // A derivation that faulted left its buffer unfilled. Faults are too rare to be worth telling which one did.
    const uint64_t faults = machine.fault_count();
    if (std::exchange(faults_seen, faults) != faults) derived.forget_all();
    all_arguments.assign(arguments.begin(), arguments.end());
    std::vector<Event> after;
    for (const LoadedExecutable::Constant& constant : executable.constants) {
      const DerivedConstants::Entry& entry = derive(constant, arguments, stream);
      all_arguments.push_back(entry.address);
      if (entry.ready.stream != stream) {
        after.push_back(entry.ready);
        allocator.record_stream(entry.address, stream);
      }
    }
    return submit_launch(*executable.main, all_arguments, profile, stream, after);
  }

  Event submit_copy(Address destination, Address source, uint64_t size_bytes, Stream stream) {
    const Event event = queues.submit(stream, CommandKind::kCopy, std::array{destination, source, size_bytes});
    allocator.note_write(destination, event);
    return event;
  }

  // Takes the mutex. Lends host memory to the device for the command that `submit` makes with its address.
  template <class Submit>
  void with_host_memory(std::span<std::byte> host_memory, isa::Access access, const Submit& submit) {
    std::unique_lock lock(mutex);
    const Address address = machine.memory().import(host_memory, access);
    if (address == 0) throw OutOfMemory("the NPU cannot map " + in_mebibytes(std::ssize(host_memory)) + " at once");
    Event event;
    try {
      event = submit(address);
    } catch (...) {
      machine.memory().unmap(address);
      throw;
    }
    lock.unlock();
    queues.wait(event);
    lock.lock();
    machine.memory().unmap(address);
    queues.throw_fault(event);
  }

  // Takes the mutex, for the command that `submit` makes.
  template <class Submit>
  void submit_async(Stream stream, const Submit& submit) {
    queues.check(stream);
    std::unique_lock lock(mutex);
    const Event event = submit();
    lock.unlock();
    if (config.launch_blocking) {
      queues.wait(event);
      queues.throw_fault(event);
    }
  }

  const Config config;
  std::mutex mutex;
  Machine machine;
  Queues queues;
  CachingAllocator allocator;
  Loader loader;
  DerivedConstants derived;
  uint64_t faults_seen = 0;
  // Reused, so that a launch allocates nothing.
  std::vector<uint64_t> payload;
  std::vector<uint64_t> all_arguments;
  DerivedConstants::Key key;
};

Driver::Driver(const Config& config) : state_(std::make_unique<State>(config)) {}
Driver::~Driver() = default;

const Config& Driver::config() const { return state_->config; }

Address Driver::allocate(int64_t size_bytes, Stream stream) {
  state_->queues.check(stream);
  if (size_bytes < 0) throw std::invalid_argument("cannot allocate " + std::to_string(size_bytes) + " bytes");
  const std::lock_guard lock(state_->mutex);
  state_->derived.begin_launch();
  return state_->allocate(size_bytes, stream, Owner::kUser);
}

void Driver::free(Address address) noexcept {
  if (address == 0) return;
  const std::lock_guard lock(state_->mutex);
  state_->derived.forget_source(address);
  state_->allocator.free(address);
}

void Driver::record_stream(Address address, Stream stream) {
  state_->queues.check(stream);
  const std::lock_guard lock(state_->mutex);
  state_->allocator.record_stream(address, stream);
}

void Driver::empty_cache(int device) {
  state_->queues.check({device});
  const std::lock_guard lock(state_->mutex);
  state_->derived.begin_launch();
  state_->release_caches(device);
}

MemoryStats Driver::memory_stats(int device) const {
  state_->queues.check({device});
  const std::lock_guard lock(state_->mutex);
  return state_->allocator.stats(device);
}

void Driver::reset_peak_memory_stats(int device) {
  state_->queues.check({device});
  const std::lock_guard lock(state_->mutex);
  MemoryStats& stats = state_->allocator.stats(device);
  for (MemoryCounter* counter : {&stats.allocations, &stats.allocated_bytes, &stats.reserved_bytes}) {
    counter->peak = counter->current;
  }
}

void Driver::reset_accumulated_memory_stats(int device) {
  state_->queues.check({device});
  const std::lock_guard lock(state_->mutex);
  MemoryStats& stats = state_->allocator.stats(device);
  stats.out_of_memory_errors = 0;
  for (MemoryCounter* counter : {&stats.allocations, &stats.allocated_bytes, &stats.reserved_bytes}) {
    counter->added = counter->removed = 0;
  }
}

void Driver::upload(Address destination, std::span<const std::byte> source, Stream stream) {
  if (source.empty()) return;
  if (source.size() > kInlineUploadBytes) {
    state_->queues.check(stream);
    // The region is read-only, so nothing writes through the cast.
    return state_->with_host_memory(
        {const_cast<std::byte*>(source.data()), source.size()}, isa::Access::kRead,
        [&](Address host) { return state_->submit_copy(destination, host, source.size(), stream); });
  }
  state_->submit_async(stream, [&] {
    std::vector<uint64_t>& payload = state_->payload;
    payload.assign({destination, source.size()});
    payload.resize(2 + ceil_div(std::ssize(source), sizeof(uint64_t)));
    std::memcpy(&payload[2], source.data(), source.size());
    const Event event = state_->queues.submit(stream, CommandKind::kWrite, payload);
    state_->allocator.note_write(destination, event);
    return event;
  });
}

void Driver::download(std::span<std::byte> destination, Address source, Stream stream) {
  if (destination.empty()) return synchronize(record(stream));
  state_->queues.check(stream);
  state_->with_host_memory(destination, isa::Access::kWrite,
                           [&](Address host) { return state_->submit_copy(host, source, destination.size(), stream); });
}

void Driver::copy(Address destination, Address source, int64_t size_bytes, Stream stream) {
  if (size_bytes == 0) return;
  state_->submit_async(stream, [&] { return state_->submit_copy(destination, source, size_bytes, stream); });
}

Event Driver::record(Stream stream) const {
  state_->queues.check(stream);
  return state_->queues.record(stream);
}

bool Driver::reached(Event event) const { return state_->queues.reached(event); }

void Driver::wait(Stream stream, Event event) {
  if (event.stream == stream || reached(event)) return;
  state_->submit_async(stream, [&] { return state_->queues.submit(stream, CommandKind::kBarrier, {}, {&event, 1}); });
}

void Driver::synchronize(Event event) {
  state_->queues.wait(event);
  state_->queues.throw_fault(event);
}

void Driver::synchronize_device(int device) {
  std::array<Event, kStreamsPerDevice> events;
  for (int index = 0; index < kStreamsPerDevice; ++index) events[index] = record({device, index});
  for (const Event event : events) state_->queues.wait(event);
  for (const Event event : events) state_->queues.throw_fault(event);
}

std::shared_ptr<const LoadedExecutable> Driver::load(const Executable& executable) {
  const std::lock_guard lock(state_->mutex);
  std::shared_ptr<const LoadedExecutable> loaded = state_->loader.load(executable);
  state_->derived.forget_unwanted();
  return loaded;
}

void Driver::launch(const LoadedExecutable& executable, std::span<const uint64_t> arguments, Stream stream) {
  state_->submit_async(stream, [&] { return state_->launch(executable, arguments, 0, stream); });
}

std::vector<double> Driver::profile(const LoadedExecutable& executable, std::span<const uint64_t> arguments,
                                    Stream stream) {
  state_->queues.check(stream);
  std::vector<double> seconds(executable.main->instruction_count);
  state_->with_host_memory(std::as_writable_bytes(std::span(seconds)), isa::Access::kWrite,
                           [&](Address host) { return state_->launch(executable, arguments, host, stream); });
  return seconds;
}

bool Driver::seen_unchanged(Address address) {
  const std::lock_guard lock(state_->mutex);
  Block* block = state_->allocator.find(address);
  return block != nullptr && std::exchange(block->generation_last_asked, block->generation) == block->generation;
}

Counters Driver::counters() const {
  const std::lock_guard lock(state_->mutex);
  return state_->queues.counters();
}

}  // namespace npu::runtime
