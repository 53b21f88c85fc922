// The scheduler often leaves two busy threads on one core for milliseconds, while another core has no work.
#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <span>
#include <thread>

namespace npu {

// Keeps the thread that leads a pool apart from its helpers, and from the host's threads.
class Placement {
 public:
  // For the leader, often.
  void note_leader(std::span<std::thread> helpers);
  // For a host thread that has given the leader work. Afterwards the leader may use the same cores as before.
  void move_away(std::thread& leader);

 private:
  std::atomic<int> leader_core_ = -1;
  std::mutex mutex_;  // Held while the leader's set of cores is read or changed.
  std::chrono::steady_clock::time_point moved_at_;
};

}  // namespace npu
