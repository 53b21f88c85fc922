// Modelled time across queues. It depends on the order of these calls alone, never on when work really runs.
//
// The host takes no time, and its clock moves only when it waits. Then the commands at the heads of the queues run
// together: urgent ones first take what they need of each resource, and the others share the rest evenly.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <vector>

#include "device_model/timing/cost.h"

namespace npu::timing {

// A cost in the form that the timeline keeps.
struct Demand {
  Demand() = default;
  explicit Demand(const Cost& cost);

  double picoseconds = 0;       // A whole number, so that differences of times are exact.
  std::array<float, 4> load{};  // The share of each Resource that it takes at full speed.
  double dram_bytes = 0;
  double dynamic_joules = 0;
};

// Not thread-safe, but for position().
class Timeline {
 public:
  struct Layout {
    int devices = 1;
    int queues_per_device = 1;
    int first_urgent_queue = 1;  // Of each device.
  };
  struct Totals {
    double seconds = 0;
    double energy_joules = 0;  // A device leaks while it has a command.
    double dram_bytes = 0;
  };

  // The host waits once a queue holds this many commands.
  static constexpr size_t kMaxPending = 4096;

  Timeline(const Layout& layout, double leakage_watts);

  // How many things the queue has been given.
  uint64_t position(int queue) const { return queues_[queue].given.load(std::memory_order_relaxed); }
  void add(int queue, const Demand& demand);
  // What the queue is given from now on starts after `other` has got to `other_position`.
  void add_wait(int queue, int other, uint64_t other_position);
  // Receives the picoseconds since the start, when the queue gets here.
  std::shared_ptr<const double> add_stamp(int queue);
  // The host waits until the queue has got to `position`.
  void advance(int queue, uint64_t position);

  // Both first wait for every queue.
  Totals totals();
  void reset_totals();

 private:
  struct Entry {
    double picoseconds_left = 0;
    std::array<float, 4> load{};
    int awaited_queue = 0;
    bool is_stamp = false;
    uint64_t awaited_position = 0;
  };
  struct Queue {
    std::atomic<uint64_t> given = 0;
    uint64_t done = 0;
    double speed = 0;
    std::unique_ptr<std::deque<Entry>> pending;  // Most queues are never used.
    std::vector<std::shared_ptr<double>> stamps;
  };

  void push(int queue, const Entry& entry);
  bool retire();
  void share_resources(int device);
  void run_until_next_end();

  const Layout layout_;
  const double leakage_watts_;
  std::vector<Queue> queues_;
  std::vector<int> busy_queues_;  // In order.
  double now_picoseconds_ = 0;
  double reset_picoseconds_ = 0;
  double powered_picoseconds_ = 0;
  double dynamic_joules_ = 0;
  double dram_bytes_ = 0;
};

}  // namespace npu::timing
