#include <map>
#include <random>

#include "device_model/engines/engine.h"
#include "device_model/tiles/interpreter.h"
#include "device_model/timing/pricing.h"
#include "tests/compiler/random_chips.h"
#include "tests/compiler/test_graph.h"

namespace npu::compiler {
namespace {

using Memory = std::vector<std::vector<std::byte>>;

void run_on_engines(const Program& program, std::vector<std::byte*> buffers) {
  ThreadPool pool(1);
  std::vector<std::byte> arena(program.arena_bytes + 256);
  buffers.push_back(arena.data());
  for (const isa::Instruction& instruction : isa::decode(program.words)) prepare(instruction)({buffers, pool});
}

// A program with its arguments, which are floats, and with what the engines make of them.
struct TiledRun {
  TiledRun(Executable compiled, const Target& target)
      : executable(std::move(compiled)),
        workload(timing::describe(executable)),
        plan(timing::plan_chip(workload, target)),
        program(tiles::write_tiles(workload, target, plan)) {
    std::mt19937 random(1);
    std::vector<Argument> arguments = executable.main.arguments;
    for (const auto& [derivation, sources] : executable.constants) {
      for (size_t index = 0; index < sources.size(); ++index) {
        int64_t& size_bytes = arguments[sources[index]].size_bytes;
        size_bytes = std::max(size_bytes, derivation.arguments[index].size_bytes);
      }
    }
    for (const Argument& argument : arguments) {
      std::vector<float> values(argument.size_bytes / 4 + 64);
      for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);
      const auto bytes = std::as_bytes(std::span(values));
      before.emplace_back(bytes.begin(), bytes.end());
    }
    for (size_t index = 0; index < executable.constants.size(); ++index) {
      std::vector<std::byte*> buffers;
      for (const int source : executable.constants[index].sources) buffers.push_back(before[source].data());
      buffers.push_back(before[executable.argument_count() + index].data());
      run_on_engines(executable.constants[index].program, buffers);
    }
    expected = before;
    std::vector<std::byte*> buffers;
    for (std::vector<std::byte>& buffer : expected) buffers.push_back(buffer.data());
    run_on_engines(executable.main, buffers);
  }

  bool gives_the_engines_bits() {
    Memory actual = before;
    movement = tiles::interpret(executable.main, workload, program, actual);
    return actual == expected;
  }

  Executable executable;
  timing::Workload workload;
  timing::ChipPlan plan;
  tiles::TileProgram program;
  Memory before;
  Memory expected;
  tiles::Movement movement;
};

TEST(Tiles, RandomProgramsGiveTheEnginesBitsAndMoveWhatWasPriced) {
  std::map<std::string, int64_t> seen;
  for (int seed = 0; seed < seed_count(400) && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Target target = random_target(seed);
    if (target.sram.tiles == Target::Tiles::kFlat) target.sram.tiles = Target::Tiles::kCascades;
    TiledRun run(random_program(seed), target);
    size_t tile_count = 0;
    for (const tiles::Stage& stage : run.program.stages) tile_count += stage.tiles.size();
    // Each pass costs as much as its whole instruction.
    if (tile_count > 600) {
      ++seen["too long to run"];
      continue;
    }
    EXPECT_NO_THROW(EXPECT_TRUE(run.gives_the_engines_bits()));
    const double priced =
        timing::launch_cost(run.workload, timing::price(run.workload, target, run.plan), target).dram_bytes;
    EXPECT_NEAR(run.movement.dram_bytes, priced, 1e-9 * priced);
    EXPECT_LE(run.movement.highest_sram_byte, target.sram.size_bytes);
    if (HasFailure()) std::cout << disassemble(run.executable.main) << timing::dump(run.workload, run.plan);
    ++seen["programs"];
    seen["passes"] += run.movement.passes;
    seen["cascades"] += std::ssize(run.plan.cascades);
    for (size_t index = 0; index < run.plan.steps.size(); ++index) {
      const timing::StepPlan& own = run.plan.steps[index];
      const timing::Step& step = run.workload.steps[index];
      ++seen[own.tiling.has_boxes ? "steps in boxes" : "streamed steps"];
      seen["kept in part"] += own.kept ? 1 : 0;
      seen["prefetches"] += own.prefetch ? 1 : 0;
      seen["split sums"] += own.tiling.count(timing::kDepth) > 1 ? 1 : 0;
      seen["split lines"] += own.tiling.count(timing::kLines) > 1 ? 1 : 0;
      seen["products of bytes"] += step.dtype == DType::kI8 ? 1 : 0;
    }
  }
  for (const auto& [what, count] : seen) {
    std::cout << count << ' ' << what << '\n';
    EXPECT_GT(count, 0) << what;
  }
  EXPECT_GT(seen["steps in boxes"], 10 * seen["streamed steps"]);
  EXPECT_GT(seen["programs"], 5 * seen["too long to run"]);
}

// Three 3x3 layers, whose images are each 32 KiB.
class ThreeLayers : public testing::Test {
 protected:
  static constexpr double kImageBytes = 32 * 32 * 8 * 4;
  static constexpr double kWeightBytes = 3 * 8 * 8 * 9 * 4;

  static TiledRun tiled(Target::Tiles tiles) {
    Target target = load_target("default");
    target.sram = {.size_bytes = 48 << 10, .tile_bytes = 24 << 10, .tiles = tiles};
    TestGraph test;
    Value x = test.input({1, 8, 32, 32});
    for (int layer = 0; layer < 3; ++layer) x = relu(convolve(x, test.weight({8, 8, 3, 3})));
    output(x);
    return {test.compiled({"use_winograd"}), target};
  }
};

TEST_F(ThreeLayers, ACascadeMovesOnlyItsEndsAndItsWeights) {
  TiledRun run = tiled(Target::Tiles::kCascades);
  EXPECT_TRUE(run.gives_the_engines_bits());
  EXPECT_EQ(run.movement.dram_bytes, 2 * kImageBytes + kWeightBytes);
}

TEST_F(ThreeLayers, BlocksLoadTheirHalosAgain) {
  TiledRun run = tiled(Target::Tiles::kBlocks);
  EXPECT_TRUE(run.gives_the_engines_bits());
  EXPECT_GT(run.movement.dram_bytes, 6 * kImageBytes + kWeightBytes);
}

TEST_F(ThreeLayers, AShortHaloIsNoticed) {
  TiledRun run = tiled(Target::Tiles::kBlocks);
  for (tiles::Tile& tile : run.program.stages[1].tiles) --tile.passes[0].operands[0].box[timing::kLines].count;
  EXPECT_FALSE(run.gives_the_engines_bits());
}

TEST_F(ThreeLayers, AShortRingIsNoticed) {
  TiledRun run = tiled(Target::Tiles::kCascades);
  --run.plan.cascades[0].layers[0].rings.back().lines;
  --run.plan.cascades[0].layers[1].rings.front().lines;
  run.program = tiles::write_tiles(run.workload, load_target("default"), run.plan);
  EXPECT_FALSE(run.gives_the_engines_bits());
}

TEST_F(ThreeLayers, AMissingLoadIsNoticed) {
  TiledRun run = tiled(Target::Tiles::kCascades);
  run.program.stages[0].weights.pop_back();
  EXPECT_FALSE(run.gives_the_engines_bits());
}

TEST_F(ThreeLayers, AnOverflowOfSramIsNoticed) {
  TiledRun run = tiled(Target::Tiles::kCascades);
  run.program.sram_bytes = run.plan.cascades[0].size_bytes - 1;
  EXPECT_THROW(run.gives_the_engines_bits(), std::logic_error);
}

TEST(Tiles, ShortRunsWasteTheRestOfEachBurst) {
  TestGraph test;
  output(exp(slice(test.input({1024, 64}), 1, 0, 4)));
  const timing::Workload workload = timing::describe(test.compiled());
  Target target = load_target("default");
  target.dram.burst_bytes = 64;
  const timing::StepCost cost = timing::price(workload, target, timing::plan_chip(workload, target))[0];
  EXPECT_EQ(cost.dram_bytes, 2 * 1024 * 16);
  EXPECT_DOUBLE_EQ(cost.busy_seconds[timing::kDram], 1024 * (64 + 16) / target.dram.bytes_per_second);
}

}  // namespace
}  // namespace npu::compiler
