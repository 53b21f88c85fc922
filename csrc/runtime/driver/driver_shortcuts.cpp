// Driver: runs of launches, and the shortcuts that the device may take through them.
#include <utility>

#include "csrc/runtime/driver/driver_state.h"

namespace npu::runtime {

bool Driver::State::allows_shortcuts() const {
  return !sanitizer && !recorder && describe_submitter == nullptr && !queues.holds_work() && !config.launch_blocking &&
         config.watchdog_ms == 0;
}

bool Driver::State::is_run_intact(uint64_t number) const {
  return number == run.number && run.launches > 0 && allows_shortcuts() &&
         queues.counters().submissions == run.submissions_before + run.launches;
}

void Driver::State::forget_run() {
  if (run.number != 0) machine.shortcuts(run.start.stream.queue()).withdraw();
  run = {};
  run_closer = nullptr;
}

bool Driver::State::offer_shortcut(const LoadedExecutable& executable, std::span<const uint64_t> arguments,
                                   Stream stream) {
  const ResidentProgram& program = *executable.main;
  // Imported memory may lie under two addresses, and a launch that strays must fault under its own name.
  for (size_t index = 0; index < arguments.size(); ++index) {
    if (program.arguments[index].kind == Argument::Kind::kImmediate) continue;
    const Block* block = allocator.find_mapped(arguments[index]);
    if (block == nullptr || program.arguments[index].size_bytes >
                                block->capacity_bytes - static_cast<int64_t>(arguments[index] - block->address)) {
      return false;
    }
  }
  derived.begin_launch();
  forget_faulted_constants();
  Workspace& workspace = workspaces[stream.queue()];
  Shortcut shortcut{run.start.ticket, queues.record(stream).ticket, {program.id, 0}};
  shortcut.launch.insert(shortcut.launch.end(), arguments.begin(), arguments.end());
  int64_t missing_bytes = program.arena_bytes > workspace.size_bytes ? program.arena_bytes : 0;
  for (const LoadedExecutable::Constant& constant : executable.constants) {
    if (!holds_sources(constant, arguments)) return false;
    const DerivedConstants::Entry* entry = find_derived(constant, arguments, stream.device);
    if (entry == nullptr) {
      missing_bytes += constant.program->arguments.back().size_bytes + constant.program->arena_bytes;
      continue;
    }
    if (entry->ready.stream != stream) {
      if (!queues.reached(entry->ready)) return false;
      allocator.record_stream(entry->address, stream);
    }
    shortcut.launch.push_back(entry->address);
  }
  shortcut.launch.push_back(workspace.address);
  if (missing_bytes == 0) {
    machine.shortcuts(stream.queue()).offer(std::move(shortcut));
    return false;
  }
  const int64_t limit_bytes = std::min(allocator.limit_bytes(stream.device), config.memory_limit_bytes);
  return allocator.stats(stream.device).reserved_bytes.current + missing_bytes <= limit_bytes / 2;
}

bool Driver::State::holds_sources(const LoadedExecutable::Constant& constant, std::span<const uint64_t> arguments) {
  return std::ranges::all_of(constant.sources,
                             [&](int source) { return allocator.find(arguments[source]) != nullptr; });
}

void Driver::State::equip_shortcut(const LoadedExecutable& executable, std::span<const uint64_t> arguments,
                                   Stream stream) {
  const ResidentProgram& program = *executable.main;
  Workspace& workspace = workspaces[stream.queue()];
  if (program.arena_bytes > workspace.size_bytes) {
    allocator.free(std::exchange(workspace, {}).address);
    workspace = {allocate(program.arena_bytes, stream, CachingAllocator::Owner::kDriver), program.arena_bytes};
  }
  // The chip would do none of this, and when it happens is a matter of chance.
  const Counters counted = queues.counters();
  for (const LoadedExecutable::Constant& constant : executable.constants) {
    if (!holds_sources(constant, arguments)) return;
    derive(executable, constant, arguments, stream, CachingAllocator::Owner::kDriver);
    queues.counters() = counted;
  }
}

uint64_t Driver::open_run(Stream stream, void (*close)()) {
  State& state = *state_;
  if (state.is_capturing(stream)) return 0;
  const std::lock_guard lock(state.mutex);
  state.forget_run();
  if (!state.allows_shortcuts()) return 0;
  state.run = {++state.run_count, state.queues.record(stream), state.queues.counters().submissions,
               std::this_thread::get_id()};
  state.run_closer = close;
  state.machine.shortcuts(stream.queue()).announce(state.run.start.ticket);
  return state.run.number;
}

bool Driver::may_start_early() const { return state_->machine.may_start_early(); }

uint64_t Driver::head_starts_used() const { return state_->machine.head_starts_used(); }

bool Driver::survey_run(uint64_t run, size_t launches, std::span<Address> results) {
  State& state = *state_;
  const std::lock_guard lock(state.mutex);
  if (run != state.run.number) return false;
  state.run.launches = launches;
  const Event start = state.run.start;
  if (!state.is_run_intact(run) || state.queues.reached(Event{start.stream, start.ticket + 1})) return false;
  for (Address& address : results) {
    const Block* block = state.allocator.find(address);
    if (block == nullptr || block->last_writes.empty()) address = 0;
  }
  return true;
}

void Driver::close_run(uint64_t run, const LoadedExecutable* shortcut, std::span<const uint64_t> arguments) {
  State& state = *state_;
  // An allocation may start the call again, after the run has been forgotten.
  std::optional<Stream> unequipped;
  state.enter([&] {
    try {
      if (run == state.run.number) {
        const Stream stream = state.run.start.stream;
        if (shortcut != nullptr && state.is_run_intact(run) && !state.is_capturing(stream) &&
            state.offer_shortcut(*shortcut, arguments, stream)) {
          unequipped = stream;
        }
        // What is made now comes after the run, so the device need not pause any longer.
        state.forget_run();
      }
      if (unequipped && state.allows_shortcuts() && !state.is_capturing(*unequipped)) {
        state.equip_shortcut(*shortcut, arguments, *unequipped);
      }
    } catch (const OutOfMemory&) {  // NOLINT(bugprone-empty-catch): the launches run as they are.
    }
  });
}

}  // namespace npu::runtime
