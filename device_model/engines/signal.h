#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace npu {

// Waiting for a condition on sequentially consistent atomics: poll for a while, then sleep.
// Whoever makes the condition true calls notify(), which is one load when nobody sleeps.
class Signal {
 public:
  template <class Condition>
  void wait(std::chrono::microseconds spin, Condition&& holds) {
    if (poll(holds)) return;
    const auto deadline = std::chrono::steady_clock::now() + spin;
    do {
      // The host's thread and the device's share the cores: one that has work goes first.
      std::this_thread::yield();
      if (poll(holds)) return;
    } while (std::chrono::steady_clock::now() < deadline);
    std::unique_lock lock(mutex_);
    ++sleepers_;
    wake_.wait(lock, holds);
    --sleepers_;
  }

  void notify() {
    if (sleepers_.load() == 0) return;
    {
      const std::lock_guard order_after_the_last_check(mutex_);
    }
    wake_.notify_all();
  }

 private:
  template <class Condition>
  static bool poll(Condition& holds) {
    for (int attempt = 0; attempt < 64; ++attempt) {
      if (holds()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#endif
    }
    return false;
  }

  alignas(64) std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable wake_;
};

}  // namespace npu
