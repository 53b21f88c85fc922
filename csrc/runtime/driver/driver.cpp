// Driver: submission, events and waits, captures, and traces.
#include "csrc/runtime/driver/driver.h"

#include <array>
#include <utility>

#include "csrc/runtime/driver/driver_state.h"

namespace npu::runtime {
namespace {

int64_t now_ns() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

}  // namespace

Driver::State::State(const Config& config)
    : config(config),
      machine({.queue_count = config.device_count * kStreamsPerDevice,
               .threads = config.threads,
               .queues_per_device = kStreamsPerDevice,
               .watchdog = std::chrono::milliseconds(config.watchdog_ms),
               .starts_early = true}),
      queues(machine, config),
      allocator(machine.memory(), queues, config),
      loader(machine, queues),
      derived(allocator, config),
      loans(machine.memory(), queues),
      captures(config),
      clock(this->config),
      faults(machine) {
  set_sanitizing(config.sanitizes);
}

Event Driver::State::submit(std::string_view name, Stream stream, CommandKind kind, std::span<const uint64_t> words,
                            std::span<const Event> after, Prefixes prefixes) {
  if (run.number != 0 && run.thread != std::this_thread::get_id()) forget_run();
  const auto publish = [&] {
    const Event event = queues.submit(stream, kind, words, after, prefixes);
    if (site.line.file != nullptr) faults.add_site(event, site);
    return event;
  };
  if (describe_submitter == nullptr) return publish();
  TracedCommand command{std::string(name), kind != CommandKind::kLaunch, stream, describe_submitter(), now_ns()};
  command.start = loans.stamp(stream);
  const Event event = publish();
  command.end = loans.stamp(stream);
  command.returned_ns = now_ns();
  trace.push_back(std::move(command));
  return event;
}

Event Driver::State::record(Stream stream) const {
  Event event = queues.record(stream);
  event.capture = captures.of(stream);
  event.modelled_position = clock.position(stream);
  return event;
}

void Driver::State::wait(Event event, Wait kind) {
  if (event.capture != 0 && event.capture == captures.of(event.stream)) {
    throw std::runtime_error(
        "the host cannot wait for an NPU stream that is being captured into a graph, as it must to read a tensor, to "
        "upload a large one from memory that is not pinned, or to run an op on the CPU");
  }
  queues.wait(event, config.while_waiting);
  // The program may be about to start a clock, and expects the device to be idle.
  if (kind == Wait::kPromised) machine.stop_head_start();
  const std::lock_guard lock(mutex);
  clock.host_waits(event);
  if (sanitizer && kind == Wait::kPromised) sanitizer->order().add_host_wait(event);
}

void Driver::State::wait_in_call(std::vector<Event> events) {
  if (queues.reached(events)) return;
  if (may_start_again) throw StartAgainAfter(std::move(events));
  queues.wait(std::move(events), nullptr);
}

void Driver::State::note_reached(Event event) {
  if (!is_sanitizing) return;
  const std::lock_guard lock(mutex);
  if (sanitizer) sanitizer->order().add_host_wait(event);
}

void Driver::State::raise(std::span<const Event> events) {
  const std::lock_guard lock(mutex);
  loans.collect();
  report.throw_if_any();
  faults.throw_first(events);
}

Driver::Driver(const Config& config) : state_(std::make_unique<State>(config)) {}
Driver::~Driver() = default;

const Config& Driver::config() const { return state_->config; }

Event Driver::record(Stream stream) const {
  state_->queues.check(stream);
  state_->close_own_run();
  return state_->record(stream);
}

bool Driver::reached(Event event) const {
  if (!state_->queues.poll(event)) return false;
  state_->note_reached(event);
  return true;
}

void Driver::wait(Stream stream, Event event) {
  state_->queues.check(stream);
  {
    const std::lock_guard lock(state_->mutex);
    if (event.capture != 0) return state_->captures.join(stream, event.capture);
    // Also if the event has really been reached, which is a matter of chance.
    state_->clock.stream_waits(stream, event);
    if (state_->recorder) state_->recorder->add_wait(stream, event);
  }
  // The sanitizer tells the commands before a wait from those after it by the barrier's ticket.
  if (event.stream == stream || event.ticket == 0 || (!state_->is_sanitizing && state_->queues.reached(event))) return;
  state_->submit_async(stream, [&] {
    const Event barrier = state_->queues.submit(stream, CommandKind::kBarrier, {}, {&event, 1});
    if (state_->sanitizer) state_->sanitizer->order().add_stream_wait(barrier, event);
    return barrier;
  });
}

void Driver::publish(Stream stream) {
  if (state_->is_capturing(stream)) return;
  const Event event = state_->record(stream);
  std::unique_lock lock(state_->mutex);
  // The host could see the difference in pinned memory, or by a query under a schedule that holds work back.
  if (state_->loans.has_unfinished() || state_->queues.holds_work()) {
    lock.unlock();
    state_->queues.wait(event, config().while_waiting);
    lock.lock();
  }
  state_->queues.publish(event);
  if (state_->sanitizer) state_->sanitizer->order().add_host_wait(event);
}

void Driver::await(Event event) const { state_->wait(event, State::Wait::kPromised); }

void Driver::synchronize(Event event) {
  await(event);
  state_->raise({&event, 1});
}

void Driver::synchronize_device(int device) {
  std::array<Event, kStreamsPerDevice> events;
  for (int index = 0; index < kStreamsPerDevice; ++index) events[index] = record({device, index});
  // Only the real waits go in the schedule's order, so that modelled time does not depend on it.
  if (state_->queues.holds_work() && std::ranges::none_of(events, &Event::capture)) {
    state_->queues.wait({events.begin(), events.end()}, config().while_waiting);
  }
  for (const Event event : events) await(event);
  state_->raise(events);
}

void Driver::drain() const {
  state_->queues.wait(state_->queues.record_all(), config().while_waiting);
  state_->machine.stop_head_start();
}

std::shared_ptr<const CaughtFault> Driver::catch_faults(Stream stream, const Recording::Step& submit) {
  state_->queues.check(stream);
  const auto send_faults_to = [&](std::shared_ptr<CaughtFault> catcher) {
    const std::lock_guard lock(state_->mutex);
    state_->machine.queue(stream.queue()).send_faults_to(std::move(catcher));
  };
  const std::lock_guard turn(state_->catching[stream.index]);
  const auto caught = std::make_shared<CaughtFault>();
  send_faults_to(caught);
  try {
    submit(stream);
  } catch (...) {
    send_faults_to(nullptr);
    throw;
  }
  send_faults_to(nullptr);
  return caught;
}

uint64_t Driver::begin_capture(Stream stream) {
  state_->queues.check(stream);
  const std::lock_guard lock(state_->mutex);
  return state_->captures.begin(stream);
}

bool Driver::capture_step(Stream stream, const Recording::Step& step) {
  if (!state_->is_capturing(stream)) return false;
  const std::lock_guard lock(state_->mutex);
  const uint64_t capture = state_->captures.of(stream);
  if (capture == 0) return false;
  state_->captures.add(capture, step);
  state_->forget_run();
  return true;
}

void Driver::capture_check(Stream stream, const Recording::Step& check) {
  state_->queues.check(stream);
  const std::lock_guard lock(state_->mutex);
  if (const uint64_t capture = state_->captures.of(stream); capture != 0) state_->captures.add_first(capture, check);
}

Recording Driver::end_capture(uint64_t capture) {
  const std::lock_guard lock(state_->mutex);
  return {state_->captures.end(capture)};
}

void Driver::release_capture(uint64_t capture) {
  const std::lock_guard lock(state_->mutex);
  state_->allocator.release_pool(capture);
}

std::shared_ptr<const double> Driver::stamp(Stream stream) {
  if (state_->is_capturing(stream)) return nullptr;
  const std::lock_guard lock(state_->mutex);
  return state_->clock.stamp(stream);
}

ModelledTotals Driver::modelled_totals() {
  const std::lock_guard lock(state_->mutex);
  return state_->clock.totals();
}

void Driver::reset_modelled_totals() {
  const std::lock_guard lock(state_->mutex);
  state_->clock.reset_totals();
}

void Driver::start_trace(uint64_t (*describe_submitter)()) {
  const std::lock_guard lock(state_->mutex);
  state_->describe_submitter = describe_submitter;
  state_->trace.clear();
}

std::vector<TracedCommand> Driver::stop_trace() {
  const std::lock_guard lock(state_->mutex);
  state_->describe_submitter = nullptr;
  std::erase_if(state_->trace, [&](const TracedCommand& command) {
    return !state_->queues.reached(command.end.event) || *command.end.time_ns == 0;
  });
  return std::exchange(state_->trace, {});
}

std::shared_ptr<const WallStamp> Driver::stamp_wall_clock(Stream stream) {
  if (state_->is_capturing(stream)) return nullptr;
  const std::lock_guard lock(state_->mutex);
  return std::make_shared<const WallStamp>(state_->loans.stamp(stream));
}

int64_t Driver::time_ns(const WallStamp& stamp) const {
  state_->queues.wait(stamp.event, config().while_waiting);
  return *stamp.time_ns;
}

Counters Driver::counters() const {
  const std::lock_guard lock(state_->mutex);
  return state_->queues.counters();
}

}  // namespace npu::runtime
