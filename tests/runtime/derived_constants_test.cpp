#include "tests/runtime/driver_fixture.h"

namespace npu::runtime::testing {
namespace {

// Takes a weight and a result. It derives op(weight, weight), then copies the first `count` of that to the result.
Executable deriving(VectorOp op, int64_t count, int64_t constant_bytes) {
  Executable executable{{{{Argument::Kind::kRead, 8 * count},
                          {Argument::Kind::kWrite, 8 * count},
                          {Argument::Kind::kRead, constant_bytes}}},
                        {{unary_program(op, count), {0}}}};
  executable.constants[0].program.arguments[1].size_bytes = constant_bytes;
  isa::encode(isa::Copy{row(2, count), row(1, count)}, executable.main.words);
  return executable;
}

class DerivedConstants : public DriverFixture {
 protected:
  Values run(const LoadedExecutable& executable, Address weight, Stream stream = kMain) {
    const uint64_t before = driver_.counters().submissions;
    driver_.launch(executable, Words{weight, out_}, stream);
    derivations_ += driver_.counters().submissions - before - 1;
    return read(out_, 2, stream);
  }
  Values doubled(Address weight, Stream stream = kMain) { return run(*doubler_, weight, stream); }

  std::shared_ptr<const LoadedExecutable> doubler_ = driver_.load(deriving(VectorOp::kAdd, 2, 16));
  Address out_ = driver_.allocate(16, kMain);
  uint64_t derivations_ = 0;
};

TEST_F(DerivedConstants, AreComputedOnceForEachSourceAndDerivation) {
  const Address weights = make({1, 3, 5});
  const auto same = driver_.load(deriving(VectorOp::kAdd, 2, 16));
  const auto squarer = driver_.load(deriving(VectorOp::kMul, 2, 16));
  for (int round = 0; round < 3; ++round) {
    EXPECT_EQ(doubled(weights), (Values{2, 6}));
    EXPECT_EQ(run(*same, weights), (Values{2, 6}));
    EXPECT_EQ(doubled(weights + 8), (Values{6, 10}));
    EXPECT_EQ(run(*squarer, weights), (Values{1, 9}));
  }
  EXPECT_EQ(derivations_, 3);
}

TEST_F(DerivedConstants, EndWithTheLastExecutableThatWantsThem) {
  const Address weight = make({1, 3});
  // Each program may be given the number of the one before.
  for (int round = 0; round < 4; ++round) {
    EXPECT_EQ(run(*driver_.load(deriving(VectorOp::kMul, 2, 1 << 16)), weight), (Values{1, 9}));
    EXPECT_EQ(run(*driver_.load(deriving(VectorOp::kSub, 2, 1 << 16)), weight), (Values{0, 0}));
  }
  EXPECT_LT(driver_.memory_stats(0).reserved_bytes.peak, 2 << 16);
}

TEST_F(DerivedConstants, FollowEveryKindOfWrite) {
  const Address weight = make(Values(5000, 1));
  EXPECT_EQ(doubled(weight), (Values{2, 2}));
  write(weight + 8, {2});
  EXPECT_EQ(doubled(weight), (Values{2, 4}));
  write(weight, Values(5000, 3));
  EXPECT_EQ(doubled(weight), (Values{6, 6}));
  driver_.copy(weight, make({4}), 8, kMain);
  EXPECT_EQ(doubled(weight), (Values{8, 6}));
  const auto square = driver_.load({unary_program(VectorOp::kMul, 1)});
  driver_.launch(*square, Words{weight + 8, weight + 8}, kMain);
  EXPECT_EQ(doubled(weight), (Values{8, 18}));
  driver_.profile(*square, Words{weight, weight}, kMain);
  EXPECT_EQ(doubled(weight), (Values{32, 18}));
}

TEST_F(DerivedConstants, FollowALaunchThatWritesItsOwnSource) {
  const Address weight = make({1, 2});
  for (int round = 0; round < 3; ++round) driver_.launch(*doubler_, Words{weight, weight}, kMain);
  EXPECT_EQ(read(weight, 2), (Values{8, 16}));
}

TEST_F(DerivedConstants, DoNotOutliveTheirSource) {
  const Address first = make({1, 2});
  doubled(first);
  driver_.free(first);
  ASSERT_EQ(make({3, 4}), first);
  EXPECT_EQ(doubled(first), (Values{6, 8}));
}

TEST_F(DerivedConstants, AreNotInheritedByALaterProgram) {
  const Address weight = make({3, 4});
  for (int round = 0; round < 3; ++round) {
    EXPECT_EQ(run(*driver_.load(deriving(VectorOp::kMul, 2, 16)), weight), (Values{9, 16}));
    EXPECT_EQ(run(*driver_.load(deriving(VectorOp::kSub, 2, 16)), weight), (Values{0, 0}));
  }
}

TEST_F(DerivedConstants, AreAwaitedByAnotherStream) {
  const Address weight = make({1, 2});
  const Address other_out = make({0, 0});
  synchronize();
  delay(kSide);
  driver_.launch(*doubler_, Words{weight, other_out}, kSide);
  EXPECT_EQ(doubled(weight), (Values{2, 4}));
  EXPECT_EQ(derivations_, 0);
}

TEST_F(DerivedConstants, AreNotOverwrittenWhileAnotherStreamUsesThem) {
  const Address weight = make({1, 2});
  const Address other_out = make({0, 0});
  doubled(weight);
  delay(kSide);
  driver_.launch(*doubler_, Words{weight, other_out}, kSide);
  write(weight, {5, 6});
  EXPECT_EQ(doubled(weight), (Values{10, 12}));
  EXPECT_EQ(read(other_out, 2, kSide), (Values{2, 4}));
}

// The first launch races with the writes, but that must not leave a stale constant for the one that waited.
TEST_F(DerivedConstants, ReflectPendingWritesOnEveryOtherStream) {
  const Address weight = make({1, 1});
  synchronize();
  delay(kSide);
  write(weight, {2}, kSide);
  write(weight + 8, {3}, kThird);
  doubled(weight);
  driver_.synchronize_device(0);
  EXPECT_EQ(doubled(weight), (Values{4, 6}));
}

TEST_F(DerivedConstants, AFailedDerivationIsNotReused) {
  const auto divider = driver_.load(deriving(VectorOp::kDiv, 2, 16));
  const Address weight = make({5, 0});
  EXPECT_THROW(run(*divider, weight), Fault);
  EXPECT_THROW(run(*divider, weight), Fault);
  write(weight, {5, 6});
  EXPECT_EQ(run(*divider, weight), (Values{1, 1}));
  derivations_ = 0;
  run(*divider, weight);
  EXPECT_EQ(derivations_, 0);
}

TEST_F(DerivedConstants, TheLeastRecentlyUsedIsEvictedToKeepTheBudget) {
  const auto large = driver_.load(deriving(VectorOp::kAdd, 2, kLimitBytes / 4));
  const Words weights{make({0, 0}), make({1, 1}), make({2, 2})};
  for (const int64_t which : {0, 1, 0, 2, 0}) EXPECT_EQ(run(*large, weights[which]), Values(2, 2 * which));
  EXPECT_EQ(derivations_, 3);
  EXPECT_EQ(run(*large, weights[1]), (Values{2, 2}));
  EXPECT_EQ(derivations_, 4);
  EXPECT_LT(reserved_bytes(), kLimitBytes / 2 + 4096);
}

TEST_F(DerivedConstants, GiveWayToTheUsersAllocations) {
  const auto large = driver_.load(deriving(VectorOp::kAdd, 2, kLimitBytes / 2));
  const Address weight = make({1, 2});
  run(*large, weight);
  const Address most = driver_.allocate(kLimitBytes - 4096, kMain);
  EXPECT_THROW(run(*large, weight), OutOfMemory);
  driver_.free(most);
  EXPECT_EQ(run(*large, weight), (Values{2, 4}));
  driver_.empty_cache(0);
  EXPECT_EQ(reserved_bytes(), 1024);
}

TEST_F(DerivedConstants, MoreThanTheBudgetInOneLaunchIsOutOfMemory) {
  EXPECT_THROW(run(*driver_.load(deriving(VectorOp::kAdd, 2, kLimitBytes / 2 + 8)), make({1, 2})), OutOfMemory);
}

TEST_F(DerivedConstants, CannotComeFromAWrittenOrMissingArgument) {
  for (const int source : {-1, 1, 2}) {
    Executable executable = deriving(VectorOp::kAdd, 2, 16);
    executable.constants[0].sources = {source};
    EXPECT_THROW(driver_.load(executable), Fault) << source;
  }
}

TEST_F(DerivedConstants, SeenUnchangedIsResetByAWriteOrAReallocation) {
  const Address weight = make({1});
  EXPECT_FALSE(driver_.seen_unchanged(weight));
  EXPECT_TRUE(driver_.seen_unchanged(weight));
  write(weight, {2});
  EXPECT_FALSE(driver_.seen_unchanged(weight));
  driver_.free(weight);
  ASSERT_EQ(driver_.allocate(8, kMain), weight);
  EXPECT_FALSE(driver_.seen_unchanged(weight));
}

}  // namespace
}  // namespace npu::runtime::testing
