#include "device_model/engines/host/thread_pool.h"

#include <pthread.h>

#include <cfenv>
#include <optional>
#include <utility>

namespace npu {
namespace {

// As long as the thread that serves the queues stays awake.
constexpr std::chrono::microseconds kHelperSpin{3000};
// A task that takes longer than this has probably lost its core, and sleeping gives it ours.
constexpr std::chrono::microseconds kFinishSpin{300};

std::optional<int64_t> claim(std::atomic<uint64_t>& range, bool from_front) {
  uint64_t seen = range.load();
  while ((seen & UINT32_MAX) < seen >> 32) {
    if (range.compare_exchange_weak(seen, from_front ? seen + 1 : seen - (uint64_t{1} << 32))) {
      return from_front ? seen & UINT32_MAX : (seen >> 32) - 1;
    }
  }
  return std::nullopt;
}

}  // namespace

void become_device_thread(const char* name) {
  pthread_setname_np(pthread_self(), name);
  std::fesetenv(FE_DFL_ENV);
}

ThreadPool::ThreadPool(int threads) : shares_(threads) {
  for (int thread = 1; thread < threads; ++thread) helpers_.emplace_back([this, thread] { help(thread); });
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  started_.notify();
  resumed_.notify();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::share(int64_t count, const void* task, Call call) {
  note_leader();
  task_ = task;
  call_ = call;
  unfinished_.store(count, std::memory_order_relaxed);
  for (int thread = 0; thread < threads(); ++thread) {
    const uint64_t begin = (count * thread + threads() - 1) / threads();
    const uint64_t end = (count * (thread + 1) + threads() - 1) / threads();
    shares_[thread].range.store(end << 32 | begin, std::memory_order_release);
  }
  ++job_number_;
  started_.notify();
  work(0);
  finished_.wait(kFinishSpin, [&] { return unfinished_ == 0; });
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

// A late helper may claim an index of a newer job than the one that woke it. That is safe, since the task is read
// after the claim, and a job cannot end while one of its indices is claimed and not yet counted.
void ThreadPool::work(int thread) {
  int64_t done = 0;
  for (int distance = 0; distance < threads(); ++distance) {
    Share& share = shares_[(thread + distance) % threads()];
    while (const std::optional<int64_t> index = claim(share.range, distance == 0)) {
      try {
        call_(task_, *index);
      } catch (...) {
        const std::lock_guard lock(error_mutex_);
        if (!error_) error_ = std::current_exception();
      }
      ++done;
    }
  }
  if (done > 0 && unfinished_.fetch_sub(done) == done) finished_.notify();
}

void ThreadPool::help(int thread) {
  become_device_thread("npu-engine");
  uint64_t seen = 0;
  while (!stopping_) {
    started_.wait(kHelperSpin, [&] { return stopping_ || job_number_ != seen; });
    if (thread + 1 == threads()) resumed_.wait({}, [&] { return stopping_ || !spares_core_; });
    seen = job_number_;
    work(thread);
  }
}

}  // namespace npu
