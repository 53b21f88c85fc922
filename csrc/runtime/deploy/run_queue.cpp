#include "csrc/runtime/deploy/run_queue.h"

#include <algorithm>
#include <thread>

#include "device_model/isa/fault.h"

namespace npu::runtime {
namespace {

constexpr size_t kRunsOnTheDevice = 2;
// For a program that never waits. A run always reports its own failure.
constexpr size_t kMostUntold = 1024;

}  // namespace

bool Run::has_ended() const {
  std::unique_lock lock(queue_->mutex_);
  if (submit_) return false;
  lock.unlock();
  return queue_->driver_.reached(end_);
}

void Run::await() const {
  std::unique_lock lock(queue_->mutex_);
  queue_->stopped_waiting_.wait(lock, [&] { return !submit_; });
  lock.unlock();
  queue_->driver_.await(end_);
}

void Run::synchronize() {
  await();
  const std::lock_guard lock(queue_->mutex_);
  queue_->retire_ended();
  if (!failure_ && fault_ && *fault_) failure_ = std::make_exception_ptr(**fault_);
  auto& untold = queue_->untold_;
  untold.erase(number_);
  if (!failure_ && !untold.empty() && untold.begin()->first < number_) {
    failure_ = untold.begin()->second;
    untold.erase(untold.begin(), untold.lower_bound(number_));
  }
  if (failure_) std::rethrow_exception(failure_);
  queue_->driver_.throw_report();
}

void Run::cancel() {
  const std::lock_guard lock(queue_->mutex_);
  if (submit_ && !fault_) queue_->drop(*this, std::make_exception_ptr(RunCancelled("the run was cancelled")));
}

Fence Run::fence() {
  Fence own = Fence::create();
  Fence given = Fence::duplicate(own.descriptor());
  const std::lock_guard lock(queue_->mutex_);
  queue_->retire_ended();
  const auto running = std::ranges::find(queue_->submitted_, number_, &RunQueue::Submitted::number);
  if (submit_) {
    signals_.push_back(std::move(own));
  } else if (running != queue_->submitted_.end()) {
    queue_->keep_served();
    running->signals.push_back(std::move(own));
  } else {
    own.signal();
  }
  return given;
}

std::shared_ptr<Run> RunQueue::add(Recording::Step submit, std::list<Fence> after, std::function<bool()> is_submitted) {
  auto run = std::make_shared<Run>();
  run->queue_ = shared_from_this();
  run->submit_ = std::move(submit);
  run->after_ = std::move(after);
  run->is_submitted_ = std::move(is_submitted);
  const std::lock_guard lock(mutex_);
  run->number_ = ++run_count_;
  submit_ready();
  if (waiting_.empty() && try_to_submit(*run)) return run;
  if (!run->after_.empty() && !wake_) wake_.emplace(Fence::create());
  keep_served();
  waiting_.push_back(run);
  return run;
}

void RunQueue::keep_served() {
  if (!is_served_) std::thread(&RunQueue::serve, shared_from_this()).detach();
  is_served_ = true;
}

void RunQueue::serve() {
  std::unique_lock lock(mutex_);
  const auto has_signals = [](const Submitted& run) { return !run.signals.empty(); };
  for (submit_ready(); !waiting_.empty() || std::ranges::any_of(submitted_, has_signals); submit_ready()) {
    if (!submitted_.empty()) {
      const Event end = submitted_.front().end;
      lock.unlock();
      driver_.await(end);
      lock.lock();
      continue;
    }
    const std::shared_ptr<Run> next = waiting_.front();
    if (next->after_.empty()) continue;  // Its last stage has just run.
    try {
      // Another thread may close the run's own meanwhile.
      std::list<Fence> awaited;
      for (const Fence& fence : next->after_) awaited.push_back(Fence::duplicate(fence.descriptor()));
      awaited.push_back(Fence::duplicate(wake_->descriptor()));
      wake_->clear();
      lock.unlock();
      Fence::wait_for_any(awaited);
      lock.lock();
    } catch (const std::exception&) {
      if (!lock) lock.lock();
      if (next->submit_) fail(*next);
    }
  }
  is_served_ = false;
}

void RunQueue::retire_ended() {
  for (; !submitted_.empty() && driver_.reached(submitted_.front().end); submitted_.pop_front()) {
    const Submitted& run = submitted_.front();
    if (*run.fault) keep_untold(run.number, std::make_exception_ptr(**run.fault));
    for (const Fence& fence : run.signals) fence.signal();
  }
}

bool RunQueue::try_to_submit(Run& run) {
  retire_ended();
  const bool has_started = run.fault_ != nullptr;
  if (submitted_.size() >= (has_started ? 1 : kRunsOnTheDevice)) return false;
  if (has_started && *run.fault_) throw Fault(**run.fault_);
  std::erase_if(run.after_, std::mem_fn(&Fence::is_signalled));
  if (!run.after_.empty()) return false;
  run.fault_ = driver_.catch_faults(stream_, run.submit_);
  run.end_ = driver_.record(stream_);
  submitted_.push_back({run.number_, run.end_, run.fault_});
  if (run.is_submitted_ && !run.is_submitted_()) return false;
  submitted_.back().signals = std::move(run.signals_);
  stop_waiting(run);
  return true;
}

void RunQueue::submit_ready() {
  retire_ended();
  for (; !waiting_.empty(); waiting_.pop_front()) {
    Run& run = *waiting_.front();
    try {
      if (run.submit_ && !try_to_submit(run)) return;
    } catch (const std::exception&) {
      fail(run);
    }
  }
}

void RunQueue::fail(Run& run) {
  keep_untold(run.number_, std::current_exception());
  drop(run, std::current_exception());
}

void RunQueue::keep_untold(uint64_t number, std::exception_ptr failure) {
  if (untold_.size() < kMostUntold) untold_.emplace(number, std::move(failure));
}

void RunQueue::drop(Run& run, std::exception_ptr reason) {
  run.failure_ = std::move(reason);
  run.after_.clear();
  for (const Fence& fence : std::exchange(run.signals_, {})) fence.signal();
  stop_waiting(run);
}

void RunQueue::stop_waiting(Run& run) {
  run.submit_ = nullptr;
  run.is_submitted_ = nullptr;
  stopped_waiting_.notify_all();
  if (wake_) wake_->signal();
}

}  // namespace npu::runtime
