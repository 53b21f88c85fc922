#include "device_model/timing/timeline.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace npu::timing {
namespace {

constexpr double kPicosecondsPerSecond = 1e12;

}  // namespace

Demand::Demand(const Cost& cost)
    : picoseconds(std::ceil(cost.seconds * kPicosecondsPerSecond)),
      dram_bytes(std::round(cost.dram_bytes)),
      dynamic_joules(cost.dynamic_joules) {
  for (size_t resource = 0; cost.seconds > 0 && resource < load.size(); ++resource) {
    load[resource] = static_cast<float>(std::min(cost.busy_seconds[resource] / cost.seconds, 1.0));
  }
}

Timeline::Timeline(const Layout& layout, double leakage_watts)
    : layout_(layout), leakage_watts_(leakage_watts), queues_(layout.devices * layout.queues_per_device) {}

void Timeline::push(int index, const Entry& entry) {
  Queue& queue = queues_[index];
  const uint64_t given = position(index);
  if (given == queue.done) {
    if (!queue.pending) queue.pending = std::make_unique<std::deque<Entry>>();
    busy_queues_.insert(std::ranges::upper_bound(busy_queues_, index), index);
  }
  queue.pending->push_back(entry);
  queue.given.store(given + 1, std::memory_order_relaxed);
  if (given - queue.done >= kMaxPending) advance(index, given - kMaxPending / 2);
}

void Timeline::add(int queue, const Demand& demand) {
  dynamic_joules_ += demand.dynamic_joules;
  dram_bytes_ += demand.dram_bytes;
  push(queue, {demand.picoseconds, demand.load});
}

void Timeline::add_wait(int queue, int other, uint64_t other_position) {
  other_position = std::min(other_position, position(other));
  if (other == queue || queues_[other].done >= other_position) return;
  push(queue, {.awaited_queue = other, .awaited_position = other_position});
}

std::shared_ptr<const double> Timeline::add_stamp(int queue) {
  const auto stamp = std::make_shared<double>();
  queues_[queue].stamps.push_back(stamp);
  push(queue, {.is_stamp = true});
  return stamp;
}

// Drops what has nothing left to do or wait for, and says whether there was any.
bool Timeline::retire() {
  bool has_retired = false;
  for (const int index : busy_queues_) {
    Queue& queue = queues_[index];
    auto stamp = queue.stamps.begin();
    for (; !queue.pending->empty(); queue.pending->pop_front(), ++queue.done, has_retired = true) {
      const Entry& head = queue.pending->front();
      if (head.picoseconds_left > 0 || queues_[head.awaited_queue].done < head.awaited_position) break;
      if (head.is_stamp) **stamp++ = now_picoseconds_;
    }
    queue.stamps.erase(queue.stamps.begin(), stamp);
  }
  std::erase_if(busy_queues_, [&](int index) { return queues_[index].pending->empty(); });
  return has_retired;
}

// All speeds of a class rise together. Those that use a resource stop when it is used up, and the others go on.
void Timeline::share_resources(int device) {
  ByResource spare{1, 1, 1, 1};
  std::vector<Queue*> rising;
  for (const bool is_urgent : {true, false}) {
    for (const int index : busy_queues_) {
      if (index / layout_.queues_per_device != device) continue;
      if ((index % layout_.queues_per_device >= layout_.first_urgent_queue) != is_urgent) continue;
      queues_[index].speed = 0;
      if (queues_[index].pending->front().picoseconds_left > 0) rising.push_back(&queues_[index]);
    }
    while (!rising.empty()) {
      ByResource wanted{};
      double rise = 1 - rising[0]->speed;
      size_t scarce = spare.size();
      for (size_t resource = 0; resource < spare.size(); ++resource) {
        for (const Queue* queue : rising) wanted[resource] += queue->pending->front().load[resource];
        if (wanted[resource] * rise <= spare[resource]) continue;
        rise = spare[resource] / wanted[resource];
        scarce = resource;
      }
      for (size_t resource = 0; resource < spare.size(); ++resource) {
        spare[resource] = std::max(spare[resource] - wanted[resource] * rise, 0.0);
      }
      for (Queue* queue : rising) queue->speed += rise;
      std::erase_if(rising, [&](const Queue* queue) {
        return scarce == spare.size() || queue->pending->front().load[scarce] > 0;
      });
    }
  }
}

void Timeline::run_until_next_end() {
  int powered_devices = 0;
  int shared_device = -1;
  int powered_device = -1;
  double elapsed = std::numeric_limits<double>::infinity();
  for (const int index : busy_queues_) {
    const int device = index / layout_.queues_per_device;
    if (std::exchange(shared_device, device) != device) share_resources(device);
    const Queue& queue = queues_[index];
    if (queue.speed == 0) continue;
    elapsed = std::min(elapsed, std::ceil(queue.pending->front().picoseconds_left / queue.speed));
    powered_devices += std::exchange(powered_device, device) != device ? 1 : 0;
  }
  for (const int index : busy_queues_) {
    double& left = queues_[index].pending->front().picoseconds_left;
    const double speed = queues_[index].speed;
    if (speed > 0) left = left / speed <= elapsed ? 0 : left - speed * elapsed;
  }
  now_picoseconds_ += elapsed;
  powered_picoseconds_ += elapsed * powered_devices;
}

void Timeline::advance(int index, uint64_t until) {
  Queue& queue = queues_[index];
  until = std::min(until, position(index));
  while (queue.done < until) {
    // A queue that has the chip to itself is the common case, and needs no sharing.
    while (busy_queues_.size() == 1 && queue.done + 1 < until && !queue.pending->front().is_stamp) {
      now_picoseconds_ += std::ceil(queue.pending->front().picoseconds_left);
      powered_picoseconds_ += std::ceil(queue.pending->front().picoseconds_left);
      queue.pending->pop_front();
      ++queue.done;
    }
    if (!retire()) run_until_next_end();
  }
}

Timeline::Totals Timeline::totals() {
  while (!busy_queues_.empty()) advance(busy_queues_[0], position(busy_queues_[0]));
  return {(now_picoseconds_ - reset_picoseconds_) / kPicosecondsPerSecond,
          dynamic_joules_ + leakage_watts_ * powered_picoseconds_ / kPicosecondsPerSecond, dram_bytes_};
}

void Timeline::reset_totals() {
  totals();
  reset_picoseconds_ = now_picoseconds_;
  powered_picoseconds_ = dynamic_joules_ = dram_bytes_ = 0;
}

}  // namespace npu::timing
