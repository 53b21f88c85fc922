// Holds a model's runs on the host until their fences are signalled and the device is nearly ready for them.
//
// The device is given two at a time, so that it never idles between runs, and the others can still be cancelled.
// A thread serves the queue only while something waits in it. Everything here is thread-safe.
#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <optional>

#include "csrc/runtime/deploy/fence.h"
#include "csrc/runtime/driver/driver.h"

namespace npu::runtime {

class RunCancelled : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class RunQueue;

class Run {
 public:
  // These two throw no failure of the run's.
  bool has_ended() const;
  void await() const;
  // Waits. Throws the run's own failure, or else the first of an earlier run that nobody has been told of.
  // Once it has thrown, it always does.
  void synchronize();
  // Drops the run, unless the device has it.
  void cancel();
  // A new fence, which is signalled when the run has ended, in whatever way.
  Fence fence();

 private:
  friend class RunQueue;

  // The queue's mutex guards the rest.
  std::shared_ptr<RunQueue> queue_;
  uint64_t number_ = 0;
  Recording::Step submit_;  // Empty once it has stopped waiting.
  std::function<bool()> is_submitted_;
  std::list<Fence> after_;
  std::vector<Fence> signals_;
  Event end_;  // Always reached, if it was dropped.
  std::shared_ptr<const std::optional<Fault>> fault_;
  std::exception_ptr failure_;
};

// Must be owned by a shared_ptr. Its runs keep it alive, and go on when it has no other owner.
class RunQueue : public std::enable_shared_from_this<RunQueue> {
 public:
  RunQueue(Driver& driver, Stream stream) : driver_(driver), stream_(stream) {}

  // Calls `submit` after the earlier runs', once every fence is signalled. If that is now, it throws what `submit`
  // does. While `is_submitted` is given and false, it calls `submit` again once that work has run with no fault.
  std::shared_ptr<Run> add(Recording::Step submit, std::list<Fence> after = {},
                           std::function<bool()> is_submitted = {});

 private:
  friend class Run;

  struct Submitted {
    uint64_t number;
    Event end;
    std::shared_ptr<const std::optional<Fault>> fault;
    std::vector<Fence> signals;
  };

  // All but serve() expect the mutex to be held.
  void serve();
  void keep_served();
  void retire_ended();
  bool try_to_submit(Run& run);
  void submit_ready();
  void fail(Run& run);  // With the exception that is being handled.
  void keep_untold(uint64_t number, std::exception_ptr failure);
  void drop(Run& run, std::exception_ptr reason);
  void stop_waiting(Run& run);

  Driver& driver_;
  const Stream stream_;
  std::mutex mutex_;
  std::condition_variable stopped_waiting_;
  std::deque<std::shared_ptr<Run>> waiting_;
  std::deque<Submitted> submitted_;
  uint64_t run_count_ = 0;
  std::map<uint64_t, std::exception_ptr> untold_;  // By run: the failures that no wait has reported.
  bool is_served_ = false;
  std::optional<Fence> wake_;  // Ends the thread's wait for a fence.
};

}  // namespace npu::runtime
