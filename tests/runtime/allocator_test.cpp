#include <random>

#include "tests/runtime/driver_fixture.h"

namespace npu::runtime::testing {
namespace {

using Allocator = DriverFixture;

TEST_F(Allocator, ZeroBytesNeedNoMemoryAndNegativeSizesAreErrors) {
  EXPECT_EQ(driver_.allocate(0, kMain), 0);
  driver_.free(0);
  EXPECT_EQ(reserved_bytes(), 0);
  EXPECT_THROW(driver_.allocate(-1, kMain), std::invalid_argument);
}

TEST_F(Allocator, AFreedBlockIsReusedOnlyByItsOwnStream) {
  const Address first = driver_.allocate(100000, kMain);
  driver_.free(first);
  EXPECT_NE(driver_.allocate(100000, kSide), first);
  EXPECT_EQ(driver_.allocate(99000, kMain), first);
  EXPECT_NE(driver_.allocate(99000, kMain), first);
}

TEST_F(Allocator, EveryBlockHoldsAllThatWasAskedFor) {
  std::mt19937 random(0);
  for (int count = 0; count < 2000; ++count) {
    const int64_t size = 8 + random() % (int64_t{1} << random() % 24);
    if (size > kLimitBytes) continue;
    const Address address = driver_.allocate(size, kMain);
    write(address + size - 8, {count});
    driver_.free(address);
    ASSERT_LE(reserved_bytes(), kLimitBytes);
  }
  EXPECT_NO_THROW(synchronize());
}

TEST_F(Allocator, PassingTheLimitThrowsAndTheDeviceWorksAfterwards) {
  const Address rest = make({5});
  const Address most = driver_.allocate(kLimitBytes - 512, kMain);
  for (const int64_t size : {int64_t{1}, kLimitBytes + 1, INT64_MAX}) {
    EXPECT_THROW(driver_.allocate(size, kMain), OutOfMemory);
  }
  EXPECT_EQ(driver_.memory_stats(0).out_of_memory_errors, 3);
  EXPECT_NO_THROW(driver_.allocate(kMiB, {1, 0}));
  driver_.free(most);
  EXPECT_EQ(read(make({6}, kSide), 1, kSide), Values{6});
  EXPECT_EQ(read(rest, 1), Values{5});
}

TEST_F(Allocator, RecordStreamDelaysReuseUntilThatStreamHasRun) {
  const Address source = make({7});
  const Address out = make({0});
  synchronize();
  delay(kSide);
  driver_.copy(out, source, 8, kSide);
  driver_.record_stream(source, kSide);
  driver_.free(source);
  const Address next = make({8});
  EXPECT_EQ(read(out, 1, kSide), Values{7});
  EXPECT_TRUE(next == source || driver_.allocate(8, kMain) == source);
}

TEST_F(Allocator, EmptyCacheWaitsForUsersOfFreedBlocks) {
  const Address source = make({7});
  const Address out = make({0});
  delay(kMain);
  driver_.copy(out, source, 8, kMain);
  driver_.free(source);
  driver_.empty_cache(0);
  EXPECT_EQ(reserved_bytes(), 512);
  EXPECT_EQ(read(out, 1), Values{7});
  EXPECT_THROW(read(source, 1), Fault);
}

TEST_F(Allocator, StatisticsFollowAllocationsAndReset) {
  driver_.allocate(1000, kMain);
  driver_.free(driver_.allocate(4096, kMain));
  const auto allocated = [&] {
    const auto [current, peak, added, removed] = driver_.memory_stats(0).allocated_bytes;
    return Values{current, peak, added, removed};
  };
  EXPECT_EQ(allocated(), (Values{1024, 5120, 5120, 4096}));
  EXPECT_EQ(driver_.memory_stats(0).allocations.current, 1);
  EXPECT_EQ(reserved_bytes(), 5120);
  driver_.reset_peak_memory_stats(0);
  driver_.reset_accumulated_memory_stats(0);
  EXPECT_EQ(allocated(), (Values{1024, 1024, 0, 0}));
}

}  // namespace
}  // namespace npu::runtime::testing
