#include "tests/runtime/driver_fixture.h"

namespace npu::runtime::testing {
namespace {

using Capture = DriverFixture;
using LentMemory = DriverFixture;

TEST_F(Capture, RecordsWorkOfJoinedStreamsAndRunsItAtEachReplay) {
  const Address value = make({1, 2});
  const Address copy = make({0, 0});
  const auto doubling = driver_.load({unary_program(VectorOp::kAdd, 2)});
  const uint64_t capture = driver_.begin_capture(kMain);
  driver_.launch(*doubling, Words{value, value}, kMain);
  driver_.wait(kSide, driver_.record(kMain));
  driver_.copy(copy, value, 16, kSide);
  EXPECT_THROW(read(value, 2), std::runtime_error);
  const Recording recording = driver_.end_capture(capture);
  EXPECT_EQ(read(value, 2), (Values{1, 2}));
  for (int replay = 0; replay < 3; ++replay) {
    for (const Recording::Step& step : recording.steps) step(kMain);
  }
  EXPECT_EQ(read(copy, 2), (Values{8, 16}));
}

TEST_F(Capture, KeepsItsFreedMemoryFromOthersUntilReleased) {
  const uint64_t capture = driver_.begin_capture(kMain);
  const Address temporary = driver_.allocate(4096, kMain);
  driver_.free(temporary);
  EXPECT_EQ(driver_.allocate(4096, kMain), temporary);
  driver_.free(temporary);
  driver_.end_capture(capture);
  EXPECT_NE(driver_.allocate(4096, kMain), temporary);
  driver_.release_capture(capture);
  EXPECT_EQ(driver_.allocate(4096, kMain), temporary);
}

TEST_F(LentMemory, IsHeldUntilItsTransferHasRun) {
  const Address address = make({0, 0, 0});
  auto source = std::make_shared<Values>(Values{4, 5, 6});
  const std::weak_ptr<Values> watched = source;
  delay(kMain);
  driver_.upload(address, std::as_bytes(std::span(*source)), kMain, source);
  source.reset();
  EXPECT_EQ(read(address, 3), (Values{4, 5, 6}));
  driver_.synchronize_device(0);
  EXPECT_TRUE(watched.expired());
}

}  // namespace
}  // namespace npu::runtime::testing
