// Whether skipping zeros is faster depends on the host's caches and load ports, so each product times both ways.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <limits>

namespace npu {

// The time of one run's tasks, added up, which does not depend on how many threads had a core.
class TaskClock {
  using Clock = std::chrono::steady_clock;

 public:
  class Lap {
   public:
    explicit Lap(TaskClock& clock) : clock_(clock), start_(clock.is_on_ ? Clock::now() : Clock::time_point()) {}
    ~Lap() {
      if (clock_.is_on_) clock_.ticks_ += (Clock::now() - start_).count();
    }
    Lap(const Lap&) = delete;
    Lap& operator=(const Lap&) = delete;

   private:
    TaskClock& clock_;
    Clock::time_point start_;
  };

  explicit TaskClock(bool is_on) : is_on_(is_on) {}
  float ticks() const { return static_cast<float>(ticks_); }

 private:
  bool is_on_;
  std::atomic<Clock::rep> ticks_ = 0;
};

// Any thread may use it at any time. `density` is the share of a run's left matrix that is not zero.
class SkippingRace {
 public:
  // Above this, skipping wins on no host.
  static constexpr float kMostDensity = 0.85F;

  // Whether the next run should skip.
  bool skips(float density);
  void record(bool skipped, float density, float ticks);

 private:
  std::atomic<uint64_t> runs_ = 0;
  // The least so far, since noise only adds time. That of skipping is for a unit of work.
  std::atomic<float> whole_ticks_ = std::numeric_limits<float>::infinity();
  std::atomic<float> skipping_ticks_ = std::numeric_limits<float>::infinity();
};

}  // namespace npu
