#pragma once

#include "csrc/runtime/config.h"
#include "csrc/runtime/types.h"
#include "device_model/machine/machine.h"

namespace npu::runtime {

// The machine's queues, seen as streams and events. The const methods are thread-safe; the others are not.
class Queues {
 public:
  Queues(Machine& machine, const Config& config) : machine_(machine), device_count_(config.device_count) {}

  // Throws std::out_of_range unless the stream exists.
  void check(Stream stream) const;

  Event submit(Stream stream, CommandKind kind, std::span<const uint64_t> payload, std::span<const Event> after = {});
  Counters& counters() { return counters_; }

  Event record(Stream stream) const;
  // An event for each stream that has unfinished work.
  std::vector<Event> record_all() const;
  bool reached(Event event) const;
  bool reached(std::span<const Event> events) const;
  // These two leave faults where they are. `meanwhile` is called every so often.
  void wait(Event event, void (*meanwhile)() = nullptr) const;
  void drain() const;
  void throw_fault(Event event) const;

 private:
  Machine& machine_;
  const int device_count_;
  Counters counters_;
};

}  // namespace npu::runtime
