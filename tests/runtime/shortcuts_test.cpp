// A shortcut here squares where its run doubles twice, so the result tells which of them ran.
#include "tests/runtime/driver_fixture.h"

namespace npu::runtime::testing {
namespace {

class ShortcutTest : public DriverFixture {
 protected:
  // Opens a run behind other work, so that the device is unlikely to have started it when it is closed.
  uint64_t launch_run(const std::function<void()>& between = [] {}) {
    delay(kMain);
    const Address middle = driver_.allocate(8, kMain);
    const uint64_t run = driver_.open_run(kMain, [] {});
    driver_.launch(*twice_, Words{input_, middle}, kMain);
    between();
    driver_.launch(*twice_, Words{middle, result_}, kMain);
    driver_.free(middle);
    results_ = {middle, result_};
    return run;
  }
  int64_t close_and_read(uint64_t run) {
    driver_.close_run(run, square_.get(), Words{input_, result_});
    return read(result_, 1)[0];
  }

  std::shared_ptr<const LoadedExecutable> twice_ = driver_.load({unary_program(VectorOp::kAdd, 1)});
  std::shared_ptr<const LoadedExecutable> square_ = driver_.load({unary_program(VectorOp::kMul, 1)});
  Address input_ = make({5});
  Address result_ = make({0});
  std::vector<Address> results_;
};

TEST_F(ShortcutTest, ItRunsInPlaceOfLaunchesThatHaveNotStarted) {
  for (int round = 0; round < 200 && driver_.shortcuts_taken() == 0; ++round) {
    const uint64_t run = launch_run();
    // The freed block has a new owner, who has not written it.
    const Address reused = driver_.allocate(8, kMain);
    if (driver_.survey_run(run, 2, results_)) {
      EXPECT_EQ(results_, (std::vector<Address>{0, result_}));
    }
    const int64_t result = close_and_read(run);
    EXPECT_EQ(result, driver_.shortcuts_taken() == 1 ? 25 : 20);
    driver_.free(reused);
  }
  EXPECT_EQ(driver_.shortcuts_taken(), 1);
}

TEST_F(ShortcutTest, WorkOnAnotherStreamBreaksTheRun) {
  const Address other = driver_.allocate(8, kSide);
  uint64_t run = launch_run([&] { write(other, {1}, kSide); });
  EXPECT_FALSE(driver_.survey_run(run, 2, results_));
  EXPECT_EQ(close_and_read(run), 20);
  run = launch_run();
  driver_.survey_run(run, 2, results_);
  write(other, {1}, kSide);
  EXPECT_EQ(close_and_read(run), 20);
}

TEST_F(ShortcutTest, AnInjectedFaultIsNotSkipped) {
  const uint64_t run = launch_run([&] { driver_.inject_fault(kMain, FaultKind::kEngineFault, 0); });
  driver_.survey_run(run, 2, results_);
  EXPECT_THROW(close_and_read(run), Fault);
  EXPECT_EQ(driver_.shortcuts_taken(), 0);
}

TEST_F(ShortcutTest, ARunThatIsNeverClosedStillRuns) {
  launch_run();
  EXPECT_EQ(read(result_, 1), Values{20});
}

TEST_F(ShortcutTest, TheSanitizerSeesEveryLaunchRun) {
  const uint64_t run = launch_run();
  driver_.survey_run(run, 2, results_);
  driver_.set_sanitizing(true);
  EXPECT_EQ(close_and_read(run), 20);
  EXPECT_EQ(driver_.open_run(kMain, [] {}), 0);
}

}  // namespace
}  // namespace npu::runtime::testing
