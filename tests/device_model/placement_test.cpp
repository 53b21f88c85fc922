#include "device_model/engines/host/placement.h"

#include <gtest/gtest.h>
#include <pthread.h>
#include <sched.h>

#include <latch>

namespace npu {
namespace {

cpu_set_t cores_of(pthread_t thread) {
  cpu_set_t cores;
  pthread_getaffinity_np(thread, sizeof cores, &cores);
  return cores;
}

TEST(Placement, HelpersLoseOnlyTheLeadersCore) {
  const cpu_set_t all = cores_of(pthread_self());
  std::latch done(1);
  std::thread helper([&] { done.wait(); });
  Placement().note_leader({&helper, 1});
  const cpu_set_t left = cores_of(helper.native_handle());
  EXPECT_EQ(CPU_COUNT(&left), std::max(1, CPU_COUNT(&all) - 1));
  done.count_down();
  helper.join();
}

TEST(Placement, ALeaderThatIsMovedKeepsItsCores) {
  const cpu_set_t all = cores_of(pthread_self());
  std::latch done(1);
  std::thread leader([&] { done.wait(); });
  for (int attempt = 0; attempt < 20; ++attempt) {
    Placement placement;
    // The leader was last seen on this thread's core.
    placement.note_leader({});
    placement.move_away(leader);
    const cpu_set_t after = cores_of(leader.native_handle());
    EXPECT_TRUE(CPU_EQUAL(&after, &all));
  }
  done.count_down();
  leader.join();
}

}  // namespace
}  // namespace npu
