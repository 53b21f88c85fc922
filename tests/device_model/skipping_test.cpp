// What a skipped zero could have changed, and the choice between skipping and not.
#include "device_model/engines/matrix/product/skipping_product.h"
#include "tests/device_model/reference_programs.h"

namespace npu::testing {
namespace {

// Every odd step of the left matrix is zero. The result is multiplied into the output, so a row that is finished twice
// shows, and so does the sign of a zero.
struct HalfZeroProduct {
  static constexpr int64_t kRows = 60;
  static constexpr int64_t kDepth = 150;
  static constexpr int64_t kColumns = 120;

  HalfZeroProduct() {
    for (size_t index = 1; index < left.size(); index += 2) left[index] = 0;
  }

  // Gives the sums.
  std::vector<float> check() {
    bench.write_floats(matmul.a, left);
    bench.write_floats(right_operand, right);
    std::vector<float> sums(kRows * kColumns);
    Elements product;
    for (int64_t index = 0; index < std::ssize(sums); ++index) {
      for (int64_t k = 0; k < kDepth; ++k) {
        sums[index] =
            std::fma(left[index / kColumns * kDepth + k], right[k * kColumns + index % kColumns], sums[index]);
      }
      product.push_back(bits_of(sums[index]));
    }
    ProgramBuilder epilogue;
    const Operand out = bench.output(kF32, {kRows, kColumns}, kContiguous);
    epilogue.store(epilogue.apply(kMul, {epilogue.product(), epilogue.load(out)}), out);
    matmul.outputs = epilogue.outputs;
    matmul.inputs = epilogue.inputs;
    matmul.epilogue = epilogue.steps;
    expect_results(bench, epilogue, 0, product);
    bench.check(matmul);
    return sums;
  }

  Workbench bench{1};
  Operand right_operand = bench.input(kF32, {kDepth, kColumns}, kContiguous);
  isa::Matmul matmul{bench.input(kF32, {kRows, kDepth}, kContiguous), right_operand};
  std::vector<float> left = bench.read_floats(matmul.a);
  std::vector<float> right = bench.read_floats(right_operand);
};

TEST(Skipping, AWeightThatIsNotFiniteMakesNanOfAZero) {
  for (const float weight : {INFINITY, -INFINITY, NAN}) {
    for (const int64_t k : {1, 65, 149}) {
      HalfZeroProduct product;
      product.right[k * HalfZeroProduct::kColumns + k % 120] = weight;
      EXPECT_EQ(std::ranges::count_if(product.check(), [](float sum) { return std::isnan(sum); }),
                HalfZeroProduct::kRows);
    }
  }
}

TEST(Skipping, ALaterZeroDecidesTheSignOfASumThatUnderflowed) {
  constexpr int64_t kColumns = HalfZeroProduct::kColumns;
  for (const int64_t row : {0, 13, 59}) {
    HalfZeroProduct product;
    std::fill_n(&product.left[row * HalfZeroProduct::kDepth], HalfZeroProduct::kDepth, 0.0F);
    product.left[row * HalfZeroProduct::kDepth] = 1e-30F;
    for (const int64_t column : {5, 119}) product.right[column] = -1e-30F;
    for (int64_t k = 1; k < HalfZeroProduct::kDepth; ++k) product.right[k * kColumns + 119] = -1;
    const std::vector<float> sums = product.check();
    EXPECT_EQ(bits_of(sums[row * kColumns + 5]), bits_of(0.0F));
    EXPECT_EQ(bits_of(sums[row * kColumns + 119]), bits_of(-0.0F));
  }
}

TEST(Skipping, ANanOnTheLeftIsNoZero) {
  HalfZeroProduct product;
  product.left[20 * HalfZeroProduct::kDepth + 131] = NAN;
  EXPECT_TRUE(std::isnan(product.check()[20 * HalfZeroProduct::kColumns]));
}

TEST(Skipping, ASampleFindsTheShareOfZeros) {
  if (simd::skipping_kernels() == nullptr) GTEST_SKIP() << "The host has no fused multiply-add.";
  HalfZeroProduct product;
  product.check();
  const ProductParts parts(product.matmul, MatrixRows(product.matmul.a));
  ASSERT_TRUE(SkippingProduct<MatrixRows>::suits(parts));
  const auto density = [&](std::vector<float> left) {
    left.insert(left.begin(), product.matmul.a.offset, 0.0F);
    std::vector<std::byte*> buffers(product.matmul.a.buffer + 1, reinterpret_cast<std::byte*>(left.data()));
    ThreadPool pool(1);
    return SkippingProduct(parts).density({buffers, pool});
  };
  EXPECT_EQ(density(product.left), 0.5F);
  EXPECT_EQ(density(std::vector(product.left.size(), 1.0F)), 1.0F);
  EXPECT_EQ(density(std::vector(product.left.size(), -0.0F)), 0.0F);
}

// How many of `runs` skip, if skipping takes `skipping_ticks` and the other way takes 100.
int skipping_runs(SkippingRace& race, int runs, float density, float skipping_ticks) {
  int count = 0;
  for (int run = 0; run < runs; ++run) {
    const bool skips = race.skips(density);
    race.record(skips, density, skips ? skipping_ticks : 100);
    count += skips ? 1 : 0;
  }
  return count;
}

TEST(SkippingRace, TheFasterWayTakesNearlyEveryRun) {
  SkippingRace won;
  EXPECT_GE(skipping_runs(won, 1000, 0.5F, 70), 995);
  SkippingRace lost;
  EXPECT_LE(skipping_runs(lost, 1000, 0.5F, 130), 5);
}

TEST(SkippingRace, EachRunIsJudgedByItsOwnZeros) {
  SkippingRace race;
  skipping_runs(race, 10, 0.5F, 90);
  EXPECT_FALSE(race.skips(0.8F));
  EXPECT_TRUE(race.skips(0.4F));
}

TEST(SkippingRace, AWayThatMetNoiseGetsAnotherChance) {
  SkippingRace race;
  skipping_runs(race, 4, 0.5F, 500);
  EXPECT_GE(skipping_runs(race, 50, 0.5F, 70), 45);
}

}  // namespace
}  // namespace npu::testing
