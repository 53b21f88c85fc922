#pragma once

#include <list>

#include "device_model/machine/command_ring.h"

namespace npu {

// One launch that leaves in memory all that is still wanted of a queue's launches between two tickets.
struct Shortcut {
  uint64_t from = 0;
  uint64_t to = 0;
  std::vector<uint64_t> launch;  // The command's payload.
};

// Those of one queue. They save the host's time and are no part of the queue's ABI: the device may ignore any.
class Shortcuts {
 public:
  // Producer. Asks the device to pause at this ticket while commands keep coming, until withdraw().
  void announce(uint64_t from) { announced_ = from; }
  void withdraw() { announced_ = kNone; }
  // Producer. In the order of their tickets, which are published.
  void offer(Shortcut shortcut);

  // Consumer. Whether the ring's next command is one to pause at.
  bool is_awaited(const CommandRing& ring) const { return announced_ == ring.completed(); }
  // Consumer. The one that starts at the ring's next command, if it replaces only launches that wait for nothing.
  std::optional<Shortcut> take(const CommandRing& ring);

 private:
  static constexpr uint64_t kNone = UINT64_MAX;

  void pause(const CommandRing& ring) const;

  std::atomic<uint64_t> announced_ = kNone;
  std::atomic<uint64_t> first_offered_ = kNone;
  std::mutex mutex_;
  std::list<Shortcut> offered_;
};

}  // namespace npu
