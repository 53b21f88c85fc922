#include "device_model/engines/host/placement.h"

#include <pthread.h>
#include <sched.h>

namespace npu {
namespace {

// In a larger pool a shared core matters little, and each move of the leader would cost many system calls.
constexpr size_t kMostHelpers = 7;
// Where the host's threads fill all cores, they would otherwise pass the leader around at every command.
constexpr std::chrono::milliseconds kRest{2};

cpu_set_t without(cpu_set_t cores, int core) {
  if (CPU_COUNT(&cores) > 1) CPU_CLR(core, &cores);
  return cores;
}

}  // namespace

void Placement::note_leader(std::span<std::thread> helpers) {
  const int core = sched_getcpu();
  if (core < 0 || core == leader_core_.load(std::memory_order_relaxed)) return;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  leader_core_.store(core, std::memory_order_relaxed);
  cpu_set_t cores;
  if (helpers.size() > kMostHelpers || sched_getaffinity(0, sizeof cores, &cores) != 0) return;
  cores = without(cores, core);
  for (std::thread& helper : helpers) pthread_setaffinity_np(helper.native_handle(), sizeof cores, &cores);
}

void Placement::move_away(std::thread& leader) {
  const int core = sched_getcpu();
  if (core < 0 || core != leader_core_.load(std::memory_order_relaxed)) return;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  const auto now = std::chrono::steady_clock::now();
  if (!lock || now < moved_at_ + kRest) return;
  moved_at_ = now;
  cpu_set_t cores;
  if (pthread_getaffinity_np(leader.native_handle(), sizeof cores, &cores) != 0) return;
  const cpu_set_t others = without(cores, core);
  pthread_setaffinity_np(leader.native_handle(), sizeof others, &others);
  // The user may have set them meanwhile.
  cpu_set_t current;
  if (pthread_getaffinity_np(leader.native_handle(), sizeof current, &current) == 0 && !CPU_EQUAL(&current, &others))
    return;
  pthread_setaffinity_np(leader.native_handle(), sizeof cores, &cores);
}

}  // namespace npu
