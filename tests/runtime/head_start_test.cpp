// The device starts a launch that it expects after an upload. Nothing but the time may show that.
#include <thread>

#include "tests/runtime/driver_fixture.h"

namespace npu::runtime::testing {
namespace {

constexpr int64_t kCount = 4;

class HeadStartTest : public DriverFixture {
 protected:
  // Its arguments are indices, a table and a result: 4 * table[indices], by way of the arena.
  std::shared_ptr<const LoadedExecutable> load_lookup(VectorOp second = VectorOp::kAdd) {
    using enum Argument::Kind;
    Program program{{{kRead, kCount * 8}, {kRead, kCount * 8}, {kWrite, kCount * 8}}};
    program.arena_bytes = kCount * 8;
    isa::encode(isa::Gather{row(3, kCount), {1, DType::kI64, 0, {kCount, kCount}, {0, 1}}, {row(0, kCount)}},
                program.words);
    isa::encode(with_itself(second, 3, 3, kCount), program.words);
    isa::encode(with_itself(VectorOp::kAdd, 3, 2, kCount), program.words);
    return driver_.load({program});
  }

  // Leaves the device time to start.
  void upload(Address address, const Values& indices) {
    write(address, indices);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  Values look_up(Address indices, Address table) {
    driver_.launch(*lookup_, Words{indices, table, result_}, kMain);
    return read(result_, kCount);
  }

  // Afterwards an upload of indices makes the device start.
  void form_habit() {
    const uint64_t before = driver_.head_starts_used();
    for (int round = 0; round < 2000 && driver_.head_starts_used() == before; ++round) {
      const Address indices = round % 2 == 0 ? indices_ : other_indices_;
      upload(indices, {round % kCount, 1, 2, 3});
      ASSERT_EQ(look_up(indices, table_), (Values{4 + round % kCount * 4, 8, 12, 16}));
    }
    ASSERT_GT(driver_.head_starts_used(), before);
  }

  std::shared_ptr<const LoadedExecutable> lookup_ = load_lookup();
  Address indices_ = make({0, 0, 0, 0});
  Address other_indices_ = make({0, 0, 0, 0});
  Address table_ = make({1, 2, 3, 4});
  Address other_table_ = make({5, 6, 7, 8});
  Address result_ = make({0, 0, 0, 0});
};

// As with a batch and its labels.
TEST_F(HeadStartTest, TheLastUploadNeedNotBeAnInput) {
  for (int round = 0; round < 2000 && driver_.head_starts_used() == 0; ++round) {
    write(indices_, {round % kCount, 1, 2, 3});
    upload(other_indices_, {0, 0, 0, 0});
    ASSERT_EQ(look_up(indices_, table_), (Values{4 + round % kCount * 4, 8, 12, 16}));
  }
  EXPECT_GT(driver_.head_starts_used(), 0);
}

TEST_F(HeadStartTest, AWriteOnAnyStreamBeforeTheLaunchIsSeen) {
  for (const Stream stream : {kMain, kSide}) {
    write(table_, {1, 2, 3, 4});
    form_habit();
    upload(indices_, {3, 2, 1, 0});
    write(table_, {10, 20, 30, 40}, stream);
    while (!driver_.reached(driver_.record(stream))) std::this_thread::yield();
    EXPECT_EQ(look_up(indices_, table_), (Values{160, 120, 80, 40}));
  }
}

TEST_F(HeadStartTest, WhatAnotherLaunchWritesIsSeen) {
  const auto twice = driver_.load({unary_program(VectorOp::kAdd, kCount)});
  form_habit();
  upload(indices_, {3, 2, 1, 0});
  driver_.launch(*twice, Words{other_table_, table_}, kMain);
  EXPECT_EQ(look_up(indices_, table_), (Values{64, 56, 48, 40}));
}

TEST_F(HeadStartTest, ALaunchWithOtherArgumentsOrAnotherProgramStartsAfresh) {
  form_habit();
  upload(indices_, {3, 2, 1, 0});
  EXPECT_EQ(look_up(indices_, other_table_), (Values{32, 28, 24, 20}));
  form_habit();
  upload(indices_, {3, 2, 1, 0});
  lookup_ = load_lookup(VectorOp::kMul);
  EXPECT_EQ(look_up(indices_, table_), (Values{32, 18, 8, 2}));
}

TEST_F(HeadStartTest, ALaunchThatNeverComesChangesNothingAndLeavesNoFault) {
  for (const int64_t index : {0, 99}) {
    form_habit();
    upload(indices_, {1, 1, 1, 1});
    const Values last = look_up(indices_, table_);
    upload(indices_, {index, 0, 0, 0});
    EXPECT_EQ(read(result_, kCount), last);
  }
}

TEST_F(HeadStartTest, NothingThatRanBeforeASynchronisationIsUsedAfterIt) {
  form_habit();
  const uint64_t before = driver_.head_starts_used();
  for (int round = 0; round < 4; ++round) {
    upload(indices_, {3, 2, 1, 0});
    synchronize();
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    EXPECT_EQ(look_up(indices_, table_), (Values{16, 12, 8, 4}));
  }
  EXPECT_EQ(driver_.head_starts_used(), before);
}

// The run's launches leave other numbers than its shortcut does, so the result tells which of them ran.
TEST_F(HeadStartTest, ARunHasOnlyItsOwnResultUnlessItsShortcutIsTaken) {
  const auto twice = driver_.load({unary_program(VectorOp::kAdd, kCount)});
  for (const bool is_offered : {false, true}) {
    form_habit();
    const uint64_t shortcuts = driver_.shortcuts_taken();
    write(indices_, {3, 2, 1, 0});
    EXPECT_TRUE(driver_.may_start_early());
    const uint64_t run = driver_.open_run(kMain, [] {});
    driver_.launch(*twice, Words{table_, result_}, kMain);
    EXPECT_FALSE(driver_.may_start_early());
    driver_.survey_run(run, 1, {});
    driver_.close_run(run, is_offered ? lookup_.get() : nullptr, Words{indices_, table_, result_});
    const Values result = read(result_, kCount);
    EXPECT_EQ(result, driver_.shortcuts_taken() > shortcuts ? (Values{16, 12, 8, 4}) : (Values{2, 4, 6, 8}));
    EXPECT_FALSE(driver_.may_start_early());
  }
}

TEST_F(HeadStartTest, AnIndexOutOfRangeFaultsInTheLaunch) {
  form_habit();
  upload(indices_, {0, 99, 0, 0});
  EXPECT_THROW(look_up(indices_, table_), Fault);
}

TEST_F(HeadStartTest, MemoryMayBeGivenBackAtAnyMoment) {
  for (int round = 0; round < 20; ++round) {
    form_habit();
    write(indices_, {0, 1, 2, 3});
    driver_.free(table_);
    driver_.empty_cache(0);
    table_ = make({1, 2, 3, 4});
    ASSERT_EQ(look_up(indices_, table_), (Values{4, 8, 12, 16}));
  }
}

TEST_F(HeadStartTest, HostMemoryIsReadOnlyOnceTheLaunchHasCome) {
  Values table(kCount);
  const Address lent = driver_.import_memory(std::as_writable_bytes(std::span(table)), false);
  for (int64_t round = 1; round < 8; ++round) {
    upload(indices_, {0, 0, 0, 0});
    table[0] = round;
    EXPECT_EQ(look_up(indices_, lent), Values(kCount, 4 * round));
  }
  driver_.release_import(lent, {});
}

}  // namespace
}  // namespace npu::runtime::testing
