#pragma once

#include "csrc/runtime/queues/config.h"
#include "csrc/runtime/queues/scheduler.h"
#include "csrc/runtime/queues/types.h"
#include "device_model/machine/machine.h"

namespace npu::runtime {

// The machine's queues, seen as streams and events. The const methods are thread-safe; the others are not.
class Queues {
 public:
  Queues(Machine& machine, const Config& config);

  // Throws std::out_of_range unless the stream exists.
  void check(Stream stream) const;

  Event submit(Stream stream, CommandKind kind, std::span<const uint64_t> payload, std::span<const Event> after = {},
               const Prefixes& prefixes = {});
  // Every command from now on, on any stream, waits for `event`.
  void publish(Event event);
  const std::vector<Event>& published() const { return published_; }
  // If the stream's ring is nearly full, the point by which half of it is free. A submission to a full ring waits too,
  // but nothing can interrupt that.
  std::optional<Event> awaited_for_room(Stream stream);
  void set_schedule(Schedule schedule) { scheduler_.set(schedule); }
  bool holds_work() const { return scheduler_.holds_work(); }
  Counters& counters() { return counters_; }
  const Counters& counters() const { return counters_; }

  Event record(Stream stream) const;
  // An event for each stream that has had work, and for each that has unfinished work.
  std::vector<Event> record_used() const;
  std::vector<Event> record_all() const;
  bool reached(Event event) const;
  bool reached(std::span<const Event> events) const;
  // As reached(), but asking often enough makes work that is held back run.
  bool poll(Event event) const;
  // These leave faults where they are. `meanwhile` is called every so often.
  void wait(Event event, void (*meanwhile)() = nullptr) const;
  void wait(std::vector<Event> events, void (*meanwhile)()) const;
  void drain() const { wait(record_all(), nullptr); }

 private:
  void run_until(Event event, void (*meanwhile)()) const;

  Machine& machine_;
  const int device_count_;
  Counters counters_;
  mutable Scheduler scheduler_;
  std::vector<Event> published_;  // Those that may not be reached yet.
  uint64_t publications_ = 0;
  std::vector<uint64_t> publications_awaited_;  // By queue.
  std::vector<uint64_t> roomy_until_;  // By queue. It spares most submissions a look at the device's cache line.
};

}  // namespace npu::runtime
