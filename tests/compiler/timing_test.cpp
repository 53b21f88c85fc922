#include "device_model/timing/engine_costs.h"
#include "tests/compiler/event_simulation.h"
#include "tests/compiler/random_chips.h"
#include "tests/compiler/test_graph.h"

namespace npu::compiler {
namespace {

using timing::ChipPlan, timing::Workload;

Workload random_workload(int seed) { return timing::describe(random_program(seed)); }

timing::Cost cost_on(const Workload& workload, const Target& target) {
  return timing::launch_cost(workload, timing::price(workload, target, timing::plan_chip(workload, target)), target);
}

constexpr int kTimedPrograms = 600;

TEST(Timing, TheFastModelAgreesWithAnEventSimulation) {
  int64_t tiles = 0;
  double worst = 0;
  for (int seed = 0; seed < seed_count(kTimedPrograms) && !HasFailure(); ++seed) {
    const Workload workload = random_workload(seed);
    const Target target = random_target(seed);
    const timing::Cost fast = cost_on(workload, target);
    const timing::Simulated slow = timing::simulate(workload, target, timing::plan_chip(workload, target));
    EXPECT_NEAR(fast.seconds, slow.seconds, 1e-6 * slow.seconds)
        << "seed " << seed << "\n"
        << timing::dump(workload, timing::plan_chip(workload, target));
    EXPECT_NEAR(fast.dram_bytes, slow.dram_bytes, 1e-6 * slow.dram_bytes) << "seed " << seed;
    tiles += slow.tiles;
    if (slow.seconds > 0) worst = std::max(worst, std::abs(fast.seconds / slow.seconds - 1));
  }
  EXPECT_GT(tiles, 100 * kTimedPrograms);
  std::cout << tiles << " tiles. The greatest relative difference is " << worst << ".\n";
}

TEST(Timing, NoProgramBeatsTheRoofline) {
  for (int seed = 0; seed < kTimedPrograms && !HasFailure(); ++seed) {
    const Workload workload = random_workload(seed);
    const Target target = random_target(seed + 1);
    double least_cycles = 0;
    double argument_bytes = 0;
    for (const timing::Step& step : workload.steps) {
      least_cycles += timing::multiply_adds(step) / timing::peak_multiply_adds_per_cycle(step, target);
      for (const timing::Access& access : step.accesses) {
        // A window need not reach all of its image.
        if (workload.values[access.value].kind != timing::Value::Kind::kArgument || access.box.is_windowed) continue;
        argument_bytes += access.size_bytes;
      }
    }
    const timing::Cost cost = cost_on(workload, target);
    constexpr double kRounding = 1 + 1e-9;
    EXPECT_GE(cost.dram_bytes * kRounding, argument_bytes) << "seed " << seed;
    EXPECT_GE(cost.seconds * kRounding, cost.dram_bytes / target.dram.bytes_per_second) << "seed " << seed;
    EXPECT_GE(cost.seconds * kRounding, least_cycles / target.clock_hz) << "seed " << seed;
  }
}

TEST(Timing, MoreBandwidthNeverSlowsAProgram) {
  for (int seed = 0; seed < kTimedPrograms && !HasFailure(); ++seed) {
    const Workload workload = random_workload(seed);
    Target target = random_target(seed + 2);
    double before = INFINITY;
    for (int step = 0; step < 24; ++step) {
      target.dram.bytes_per_second = 1e8 * std::pow(1.5, step);
      const double seconds = cost_on(workload, target).seconds;
      EXPECT_LE(seconds, before * (1 + 1e-12)) << "seed " << seed << ", step " << step;
      before = seconds;
    }
  }
}

class ChipPlans : public testing::Test {
 protected:
  ChipPlans() {
    TestGraph test;
    Value x = test.input({256, 256});
    for (int layer = 0; layer < 3; ++layer) x = relu(matmul(x, test.weight({256, 256})));
    output(x);
    workload = timing::describe(test.compiled());
    plan = timing::plan_chip(workload, target);
  }

  // Where the result of a step is kept.
  std::optional<timing::Reservation>& result_of(size_t step) {
    return plan.on_chip[workload.steps[step].accesses.back().value];
  }

  void expect_refusal(const char* problem) const {
    try {
      timing::verify(workload, target, plan);
      ADD_FAILURE() << "The verifier took the plan.";
    } catch (const std::logic_error& error) {
      EXPECT_NE(std::string(error.what()).find(problem), std::string::npos) << error.what();
    }
  }

  static constexpr double kMatrixBytes = 256 * 256 * 4;
  Target target = load_target("default");
  Workload workload;
  ChipPlan plan;
};

TEST_F(ChipPlans, IntermediatesStayOnChipIfTheyFit) {
  target.sram.tile_bytes = 1 << 20;
  EXPECT_EQ(cost_on(workload, target).dram_bytes, 5 * kMatrixBytes);
  target.sram.size_bytes = 256 << 10;
  EXPECT_GE(cost_on(workload, target).dram_bytes, 9 * kMatrixBytes);
}

TEST_F(ChipPlans, WeightsArriveUnderTheLayerBefore) {
  const std::vector<timing::StepCost> costs = timing::price(workload, target, plan);
  EXPECT_EQ(costs[0].prefetched_bytes, 0);
  EXPECT_GT(costs[1].prefetched_bytes, 0);
  plan.steps[1].prefetch.reset();
  EXPECT_LT(costs[1].seconds, timing::price(workload, target, plan)[1].seconds);
}

TEST_F(ChipPlans, KeptWeightsAreNotLoaded) {
  target.sram.keeps_weights = true;
  EXPECT_EQ(cost_on(workload, target).dram_bytes, 2 * kMatrixBytes);
}

TEST_F(ChipPlans, AWeightThatDoesNotFitStaysInPart) {
  target.sram = {
      .size_bytes = 320 << 10, .tile_bytes = 128 << 10, .keeps_weights = true, .tiles = Target::Tiles::kBlocks};
  plan = timing::plan_chip(workload, target);
  ASSERT_TRUE(plan.steps[0].kept);
  const double with_columns = timing::price(workload, target, plan)[0].dram_bytes;
  plan.steps[0].kept.reset();
  EXPECT_LT(with_columns, timing::price(workload, target, plan)[0].dram_bytes);
}

TEST_F(ChipPlans, NarrowSramSlowsTheArrayAndFewBanksSlowOverlap) {
  const double free = cost_on(workload, target).seconds;
  target.sram.banks = 2;
  EXPECT_GT(cost_on(workload, target).seconds, free);
  // Each layer has three matrices, and streams the left one past each of 8 blocks of columns.
  target.sram.bytes_per_cycle = 4;
  EXPECT_DOUBLE_EQ(cost_on(workload, target).busy_seconds[timing::kMatrix],
                   3 * (3 + 8) * kMatrixBytes / 4 / target.clock_hz);
}

TEST_F(ChipPlans, TheHostStagesInputsAndOutputsButNotWeights) {
  const double free = cost_on(workload, target).seconds;
  target.staging_bytes_per_second = 1e9;
  EXPECT_NEAR(cost_on(workload, target).seconds - free, 2 * kMatrixBytes / 1e9, 1e-12);
}

TEST_F(ChipPlans, TheVerifierRefusesTilesThatOverflow) {
  plan.tile_area_bytes = 4096;
  expect_refusal("overflow their area");
}

TEST_F(ChipPlans, TheVerifierRefusesAValueBeyondSram) {
  result_of(0)->offset_bytes = target.sram.size_bytes - 1;
  expect_refusal("outside the free SRAM");
}

TEST_F(ChipPlans, TheVerifierRefusesSharedSram) {
  result_of(1)->offset_bytes = result_of(0)->offset_bytes + 64;
  expect_refusal("share SRAM");
}

TEST_F(ChipPlans, TheVerifierRefusesAnEarlyRelease) {
  result_of(0)->last_step = 0;
  expect_refusal("outside its reservation");
}

TEST_F(ChipPlans, TheVerifierRefusesAnOutputThatStaysOnChip) {
  result_of(2) = timing::Reservation{4 << 20, 1 << 20, 2, 2};
  expect_refusal("not in DRAM");
}

TEST_F(ChipPlans, TheVerifierRefusesAPrefetchOfWhatIsNotYetWritten) {
  plan.steps[1].prefetched = {0};
  expect_refusal("prefetched before");
}

}  // namespace
}  // namespace npu::compiler
