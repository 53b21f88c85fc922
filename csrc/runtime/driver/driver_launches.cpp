// Driver: loading and launching executables, with their derived constants.
#include <utility>

#include "csrc/runtime/driver/driver_state.h"

namespace npu::runtime {

Event Driver::State::submit_launch(std::string_view name, const ResidentProgram& program,
                                   std::span<const uint64_t> arguments, Address arena, Address profile, Stream stream,
                                   std::span<const Event> after, Prefixes prefixes) {
  payload.assign({program.id, profile});
  payload.insert(payload.end(), arguments.begin(), arguments.end());
  payload.push_back(arena);
  const Event event = submit(name, stream, CommandKind::kLaunch, payload, after, prefixes);
  if (sanitizer && arena != 0) {
    sanitizer->add_workspace({std::string(name), event, site}, arena, program.arena_bytes);
  }
  queues.counters().instructions += program.instruction_count;
  for (const int index : program.written) allocator.note_write(arguments[index], event);
  return event;
}

// A derivation that faulted left its buffer unfilled. Faults are too rare to be worth telling which one did.
void Driver::State::forget_faulted_constants() {
  const uint64_t fault_count = machine.fault_count();
  if (std::exchange(faults_seen, fault_count) != fault_count) derived.forget_all();
}

const DerivedConstants::Entry* Driver::State::find_derived(const LoadedExecutable::Constant& constant,
                                                           std::span<const uint64_t> arguments, int device) {
  key.assign({constant.program->id, static_cast<uint64_t>(device)});
  for (const int source : constant.sources) key.push_back(arguments[source]);
  return derived.find(key);
}

const DerivedConstants::Entry& Driver::State::derive(const LoadedExecutable& executable,
                                                     const LoadedExecutable::Constant& constant,
                                                     std::span<const uint64_t> arguments, Stream stream,
                                                     CachingAllocator::Owner arena_owner) {
  if (const DerivedConstants::Entry* entry = find_derived(constant, arguments, stream.device)) return *entry;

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
  Scratch result(*this, size_bytes, stream, CachingAllocator::Owner::kDriver);
  const Scratch arena(*this, constant.program->arena_bytes, stream, arena_owner);
  words.push_back(result.address);
  // Other streams may come to use the result, so cancelling this one's work must spare it.
  const Event ready =
      submit_launch("derived constant", *constant.program, words, arena.address, 0, stream, writes, {.is_kept = true});
  if (sanitizer) sanitizer->add_workspace({executable.name, ready, site}, result.address, size_bytes);
  return derived.add(key, constant.program, std::exchange(result.address, 0), ready);
}

Event Driver::State::launch_with(const LoadedExecutable& executable, std::span<const uint64_t> arguments,
                                 Address profile, Stream stream, Prefixes prefixes) {
  derived.begin_launch();
  const auto submit_main = [&](std::span<const uint64_t> bound, std::span<const Event> after) {
    const Scratch arena(*this, executable.main->arena_bytes, stream, CachingAllocator::Owner::kUser);
    prefixes.failure = faults.fails_command(stream);
    const Address seconds =
        recorder ? recorder->begin_launch(executable, arguments, profile, submission(stream)) : profile;
    const Event event =
        submit_launch(executable.name, *executable.main, bound, arena.address, seconds, stream, after, prefixes);
    clock.launch(executable, arguments, stream);
    return event;
  };
  if (executable.constants.empty()) return submit_main(arguments, {});
  if (executable.constant_bytes > derived.budget_bytes()) {
    throw OutOfMemory("NPU out of memory. The derived constants need " + in_mebibytes(executable.constant_bytes) +
                      ", which is more than half of TORCH_NPU_MEMORY_LIMIT.");
  }
  forget_faulted_constants();
  all_arguments.assign(arguments.begin(), arguments.end());
  std::vector<Event> after;
  for (const LoadedExecutable::Constant& constant : executable.constants) {
    const DerivedConstants::Entry& entry =
        derive(executable, constant, arguments, stream, CachingAllocator::Owner::kUser);
    all_arguments.push_back(entry.address);
    if (entry.ready.stream != stream) {
      after.push_back(entry.ready);
      allocator.record_stream(entry.address, stream);
    }
  }
  return submit_main(all_arguments, after);
}

Event Driver::State::launch(const LoadedExecutable& executable, std::span<const uint64_t> arguments, Address profile,
                            Stream stream) {
  if (arguments.size() + executable.constants.size() != executable.main->arguments.size()) {
    throw std::invalid_argument("the executable does not take " + std::to_string(arguments.size()) + " arguments");
  }
  if (!sanitizer) return launch_with(executable, arguments, profile, stream, {});
  WatchedCommand command{.name = executable.name, .site = site};
  const auto submit_logged = [&](Address log) {
    return launch_with(executable, arguments, profile, stream, {.index_log = log});
  };
  if (const int64_t words = Sanitizer::uses_of(*executable.main)->index_log_words; words > 0) {
    if (sanitizer->may_need_indices(executable, arguments)) wait_in_call({queues.record(stream)});
    // What a fault leaves unfilled is out of every range.
    const auto log = std::make_shared<Dims>(words, INT64_MAX);
    command.event = loans.lend(std::as_writable_bytes(std::span(*log)), isa::Access::kWrite, log, submit_logged);
    command.index_log = log;
  } else {
    command.event = submit_logged(0);
  }
  const Event event = command.event;
  sanitizer->add_launch(std::move(command), executable, arguments);
  return event;
}

std::shared_ptr<const LoadedExecutable> Driver::load(const Executable& executable, std::string name) {
  const std::lock_guard lock(state_->mutex);
  std::shared_ptr<const LoadedExecutable> loaded = state_->loader.load(executable, std::move(name));
  state_->derived.forget_unwanted();
  return loaded;
}

void Driver::launch(const LoadedExecutable& executable, std::span<const uint64_t> arguments, Stream stream) {
  if (state_->is_capturing(stream)) {
    const auto again = [this, kept = executable.shared_from_this(),
                        words = std::vector(arguments.begin(), arguments.end())](Stream target) {
      launch(*kept, words, target);
    };
    if (capture_step(stream, again)) return;
  }
  state_->submit_async(stream, [&] { return state_->launch(executable, arguments, 0, stream); });
}

std::vector<double> Driver::profile(const LoadedExecutable& executable, std::span<const uint64_t> arguments,
                                    Stream stream) {
  // The device shares the result, so that the wait for a long launch can be interrupted.
  const auto seconds = std::make_shared<std::vector<double>>(executable.main->instruction_count);
  state_->wait(record(stream), State::Wait::kIncidental);
  state_->with_host_memory(std::as_writable_bytes(std::span(*seconds)), isa::Access::kWrite, stream, seconds,
                           State::Wait::kIncidental,
                           [&](Address host) { return state_->launch(executable, arguments, host, stream); });
  const Event end = record(stream);
  state_->wait(end, State::Wait::kIncidental);
  state_->raise({&end, 1});
  return *seconds;
}

}  // namespace npu::runtime
