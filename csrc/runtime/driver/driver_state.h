// The inside of Driver, whose methods are in driver*.cpp by job.
#pragma once

#include <array>

#include "csrc/runtime/driver/captures.h"
#include "csrc/runtime/driver/driver.h"
#include "csrc/runtime/driver/modelled_clock.h"
#include "csrc/runtime/memory/derived_constants.h"
#include "csrc/runtime/memory/host_loans.h"
#include "csrc/runtime/queues/faults.h"
#include "csrc/runtime/recording/recorder.h"
#include "csrc/runtime/sanitizer/sanitizer.h"

namespace npu::runtime {

std::string in_mebibytes(int64_t size_bytes);

// Methods expect `mutex` to be held unless they say otherwise. The device never takes it, so waiting under it is safe,
// but blocks other threads and cannot be interrupted.
struct Driver::State {
  explicit State(const Config& config);

  // A block of the driver's own, freed in stream order when this goes out of scope.
  struct Scratch {
    Scratch(State& state, int64_t size_bytes, Stream stream, CachingAllocator::Owner owner)
        : allocator(state.allocator), address(state.allocate(size_bytes, stream, owner)) {}
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;
    ~Scratch() { allocator.free(address); }

    CachingAllocator& allocator;
    Address address;
  };

  struct StartAgainAfter : std::exception {
    explicit StartAgainAfter(std::vector<Event> events) : events(std::move(events)) {}
    std::vector<Event> events;
  };

  // Takes the mutex for a call that allocates or submits, and sets `site` if anything will want it. If the call has to
  // wait for the device, it is left, the wait happens without the mutex, and the call starts again.
  template <class Call>
  auto enter(const Call& call) {
    // Other threads may keep the device busy, so the last attempt keeps the mutex.
    constexpr int kAttempts = 4;
    const bool locates = config.locate != nullptr && (config.launch_blocking || is_sanitizing);
    const Site found = locates ? config.locate() : Site();
    for (int attempt = 1;; ++attempt) {
      std::vector<Event> awaited;
      try {
        const std::lock_guard lock(mutex);
        site = found;
        may_start_again = attempt < kAttempts;
        return call();
      } catch (const StartAgainAfter& request) {
        awaited = request.events;
      }
      queues.wait(std::move(awaited), config.while_waiting);
    }
  }
  // The same for a call that submits one command, and gives its event.
  template <class Submit>
  Event enter_to_submit(const Submit& submit) {
    const auto describe = describe_place.load(std::memory_order_relaxed);
    const uint32_t found = describe != nullptr ? describe() : 0;
    return enter([&] {
      place = found;
      const Event event = submit();
      if (recorder) recorder->end(event, clock.stamp(event.stream));
      return event;
    });
  }
  Recorder::Submission submission(Stream stream) { return {stream, place, clock.stamp(stream)}; }
  // Only inside enter(), at a point where the call has done nothing that must not be done twice.
  void wait_in_call(std::vector<Event> events);

  Address allocate(int64_t size_bytes, Stream stream, CachingAllocator::Owner owner);
  [[noreturn]] void fail_allocation(int64_t size_bytes, int device, const std::string& note);
  // No work may be queued.
  void release_caches(int device);

  // Submits a launch or a copy, between two time stamps if there is a trace.
  Event submit(std::string_view name, Stream stream, CommandKind kind, std::span<const uint64_t> words,
               std::span<const Event> after = {}, Prefixes prefixes = {});
  Event submit_copy(std::string_view name, Address destination, Address source, uint64_t size_bytes, Stream stream);
  Event submit_launch(std::string_view name, const ResidentProgram& program, std::span<const uint64_t> arguments,
                      Address arena, Address profile, Stream stream, std::span<const Event> after, Prefixes prefixes);
  void forget_faulted_constants();
  const DerivedConstants::Entry* find_derived(const LoadedExecutable::Constant& constant,
                                              std::span<const uint64_t> arguments, int device);
  const DerivedConstants::Entry& derive(const LoadedExecutable& executable, const LoadedExecutable::Constant& constant,
                                        std::span<const uint64_t> arguments, Stream stream,
                                        CachingAllocator::Owner arena_owner);
  Event launch_with(const LoadedExecutable& executable, std::span<const uint64_t> arguments, Address profile,
                    Stream stream, Prefixes prefixes);
  Event launch(const LoadedExecutable& executable, std::span<const uint64_t> arguments, Address profile, Stream stream);

  bool allows_shortcuts() const;
  bool is_run_intact(uint64_t number) const;
  // True if it lacks only a workspace or derived constants, and there is room for equip_shortcut() to make them.
  bool offer_shortcut(const LoadedExecutable& executable, std::span<const uint64_t> arguments, Stream stream);
  void equip_shortcut(const LoadedExecutable& executable, std::span<const uint64_t> arguments, Stream stream);
  bool holds_sources(const LoadedExecutable::Constant& constant, std::span<const uint64_t> arguments);
  void forget_run();
  // Needs the mutex to be free.
  void close_own_run() const {
    if (const auto close = run_closer.load(std::memory_order_relaxed)) close();
  }

  // These two need no mutex.
  bool is_capturing(Stream stream) const {
    queues.check(stream);
    return captures.of(stream) != 0;
  }
  Event record(Stream stream) const;

  // Whether the program has asked for a wait, and may count on it, or the driver has its own reason.
  enum class Wait { kPromised, kIncidental };
  // Takes the mutex, but not while it waits.
  void wait(Event event, Wait kind);
  // Takes the mutex, after a wait for `events`. Throws the sanitizer's report, or else their first fault.
  void raise(std::span<const Event> events);
  // Takes the mutex, once the program has learnt that `event` is reached.
  void note_reached(Event event);

  // Takes the mutex. Lends host memory to the device for the command that `submit` makes with its address, and waits
  // for that unless the memory has an owner.
  template <class Submit>
  void with_host_memory(std::span<std::byte> bytes, isa::Access access, Stream stream,
                        const std::shared_ptr<const void>& owner, Wait kind, const Submit& submit) {
    if (owner) return submit_async(stream, [&] { return loans.lend(bytes, access, owner, submit); });
    // Once the command is queued, the wait must not end early. So all that it would wait for is waited for first.
    queues.check(stream);
    close_own_run();
    wait(record(stream), Wait::kIncidental);
    const Event event = enter_to_submit([&] {
      wait_in_call(queues.published());
      const Event submitted = loans.lend(bytes, access, nullptr, submit);
      clock.host_waits(record(stream));
      return submitted;
    });
    queues.wait(event);
    if (kind == Wait::kPromised) note_reached(event);
    raise({&event, 1});
  }

  // Takes the mutex, for the command that `submit` makes.
  template <class Submit>
  void submit_async(Stream stream, const Submit& submit) {
    queues.check(stream);
    close_own_run();
    const Event event = enter_to_submit([&] {
      if (const std::optional<Event> room = queues.awaited_for_room(stream)) wait_in_call({*room});
      return submit();
    });
    if (config.launch_blocking) {
      queues.wait(event, config.while_waiting);
      raise({&event, 1});
    }
  }

  void set_sanitizing(bool enabled);

  struct Run {
    uint64_t number = 0;
    Event start;
    uint64_t submissions_before = 0;
    std::thread::id thread;
    uint64_t launches = 0;  // Known after a survey.
  };
  // Shortcuts have their own, as any block that is free by the end of a run may hold one of its inputs.
  struct Workspace {
    Address address = 0;
    int64_t size_bytes = 0;
  };

  const Config config;
  std::mutex mutex;
  std::array<std::mutex, kStreamsPerDevice> catching;  // By a stream's index. Taken before `mutex`.
  Machine machine;
  Queues queues;
  CachingAllocator allocator;
  Loader loader;
  DerivedConstants derived;
  HostLoans loans;
  Captures captures;
  ModelledClock clock;
  Faults faults;
  PendingReport report;
  std::optional<Sanitizer> sanitizer;
  std::atomic<bool> is_sanitizing = false;
  Site site;
  bool may_start_again = false;
  uint64_t (*describe_submitter)() = nullptr;  // Set during a trace.
  std::vector<TracedCommand> trace;
  std::unique_ptr<Recorder> recorder;
  std::atomic<uint32_t (*)()> describe_place = nullptr;  // Set during a recording.
  uint32_t place = 0;
  uint64_t faults_seen = 0;
  Run run;
  uint64_t run_count = 0;
  std::atomic<void (*)()> run_closer = nullptr;
  std::map<int, Workspace> workspaces;  // By queue.
  // Reused, so that a launch allocates nothing.
  std::vector<uint64_t> payload;
  std::vector<uint64_t> all_arguments;
  DerivedConstants::Key key;
};

}  // namespace npu::runtime
