#pragma once

#include <exception>
#include <vector>

#include "device_model/engines/host/placement.h"
#include "device_model/engines/host/signal.h"

namespace npu {

// Names the calling thread and gives it the default floating-point mode, whatever its creator's was.
void become_device_thread(const char* name);

// The threads that share the work of one instruction. The caller is one of them.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  // A pool of only the caller. It has no state, so all threads may use it.
  static ThreadPool& alone() {
    static ThreadPool& pool = *new ThreadPool(1);
    return pool;
  }

  int threads() const { return static_cast<int>(shares_.size()); }

  // While a core is spared, the last helper sleeps. Any thread may end that.
  void spare_core() { spares_core_ = true; }
  void use_all_cores() {
    if (spares_core_ && spares_core_.exchange(false)) resumed_.notify();
  }

  // See Placement.
  void note_leader() { placement_.note_leader(helpers_); }
  void move_away(std::thread& leader) { placement_.move_away(leader); }

  // Calls `task(index)` for each index below `count` (under 2^32), and rethrows the first exception once all are
  // done. Each thread walks its own run of indices upwards, so that neighbouring tasks share a cache, and then takes
  // from the far end of the others' runs, so that a thread without a core delays nobody. One caller at a time.
  template <class Task>
  void run(int64_t count, const Task& task) {
    if (count == 1 || threads() == 1) {
      for (int64_t index = 0; index < count; ++index) task(index);
    } else if (count > 1) {
      share(count, &task, [](const void* erased, int64_t index) { (*static_cast<const Task*>(erased))(index); });
    }
  }

  // Calls `task(begin, end)` on runs that cover [0, count). `grain` is the least that is worth a thread's while.
  template <class Task>
  void run_ranges(int64_t count, int64_t grain, const Task& task) {
    const int64_t most = threads() == 1 ? 1 : int64_t{16} * threads();
    const int64_t parts = std::max<int64_t>(1, std::min(most, count / std::max<int64_t>(grain, 1)));
    run(parts, [&](int64_t part) { task(count * part / parts, count * (part + 1) / parts); });
  }

 private:
  struct alignas(64) Share {
    std::atomic<uint64_t> range = 0;  // The next index in the low half, and the end in the high half.
  };
  using Call = void (*)(const void* task, int64_t index);

  void share(int64_t count, const void* task, Call call);
  void work(int thread);
  void help(int thread);

  std::vector<Share> shares_;
  std::vector<std::thread> helpers_;
  alignas(64) std::atomic<uint64_t> job_number_ = 0;
  std::atomic<bool> stopping_ = false;
  const void* task_ = nullptr;
  Call call_ = nullptr;
  alignas(64) std::atomic<int64_t> unfinished_ = 0;
  std::mutex error_mutex_;
  std::exception_ptr error_;
  Signal started_;
  Signal finished_;
  alignas(64) std::atomic<bool> spares_core_ = false;
  Signal resumed_;
  Placement placement_;
};

}  // namespace npu
