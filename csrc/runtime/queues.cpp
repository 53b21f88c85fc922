#include "csrc/runtime/queues.h"

#include <algorithm>

namespace npu::runtime {

void Queues::check(Stream stream) const {
  if (stream.device < 0 || stream.device >= device_count_ || stream.index < 0 || stream.index >= kStreamsPerDevice) {
    throw std::out_of_range("there is no stream " + std::to_string(stream.index) + " on NPU " +
                            std::to_string(stream.device) + "; the device count is " + std::to_string(device_count_));
  }
}

Event Queues::submit(Stream stream, CommandKind kind, std::span<const uint64_t> payload, std::span<const Event> after) {
  std::vector<Dependency> dependencies;
  for (const Event& event : after) {
    if (event.stream == stream || reached(event)) continue;
    const auto queue = static_cast<uint64_t>(event.stream.queue());
    const auto known = std::ranges::find(dependencies, queue, &Dependency::queue);
    if (known == dependencies.end()) {
      dependencies.push_back({queue, event.ticket});
    } else {
      known->ticket = std::max(known->ticket, event.ticket);
    }
  }
  const uint64_t ticket = machine_.submit(stream.queue(), kind, payload, dependencies);
  ++counters_.submissions;
  return {stream, ticket};
}

Event Queues::record(Stream stream) const {
  const CommandRing* ring = machine_.find_queue(stream.queue());
  return {stream, ring != nullptr ? ring->published() : 0};
}

std::vector<Event> Queues::record_all() const {
  std::vector<Event> events;
  for (int device = 0; device < device_count_; ++device) {
    for (int index = 0; index < kStreamsPerDevice; ++index) {
      if (const Event event = record({device, index}); !reached(event)) events.push_back(event);
    }
  }
  return events;
}

bool Queues::reached(Event event) const {
  return event.ticket == 0 || machine_.find_queue(event.stream.queue())->completed() >= event.ticket;
}

bool Queues::reached(std::span<const Event> events) const {
  return std::ranges::all_of(events, [&](Event event) { return reached(event); });
}

void Queues::wait(Event event, void (*meanwhile)()) const {
  if (event.ticket == 0) return;
  const auto patience = meanwhile != nullptr ? std::optional(std::chrono::milliseconds(50)) : std::nullopt;
  while (!machine_.find_queue(event.stream.queue())->wait(event.ticket, patience)) meanwhile();
}

void Queues::drain() const {
  for (const Event event : record_all()) wait(event);
}

void Queues::throw_fault(Event event) const {
  if (event.ticket == 0) return;
  if (const std::optional<Fault> fault = machine_.find_queue(event.stream.queue())->take_fault(event.ticket)) {
    throw Fault(*fault);
  }
}

}  // namespace npu::runtime
