// rtl_layers CORE CHIP FIRMWARE TARGET FIRST_SEED COUNT [own]: runs random products and convolutions, one or two in a
// row, through the firmware and the RTL. For each layer it prints the seed, the RTL's cycles, the model's, the number
// of results that are not the engines', and the number of tiles. With `own`, the tiles are random and not the
// planner's.
#include <cmath>
#include <fstream>
#include <iostream>
#include <sstream>

#include "device_model/isa/codec.h"
#include "device_model/rtl/execution.h"
#include "device_model/timing/pricing.h"

namespace npu::rtl {
namespace {

using enum VectorOp;

// Larger layers would only repeat their tiles.
constexpr double kMostCycles = 250'000;

class RandomLayers {
 public:
  explicit RandomLayers(std::mt19937& random) : random_(random) {
    const bool is_matmul = between(0, 2) == 0;
    const Dims shape = is_matmul ? Dims{spread(400), 1, 1, spread(3000)}
                                 : Dims{spread(3), 2 + spread(70), 2 + spread(200), spread(160)};
    isa::Operand image = argument(between(0, 1) == 0 ? DType::kU8 : DType::kI8, shape);
    for (int64_t left = between(1, 2); left > 0; --left) image = add_layer(image, is_matmul, left == 1);
    for (isa::Instruction& instruction : instructions_) {
      isa::for_each_operand(instruction, [&](isa::Operand& operand, isa::Access) {
        if (operand.buffer == kArena) operand.buffer = std::ssize(executable.main.arguments);
      });
      isa::encode(instruction, executable.main.words);
    }
  }

  // Only the layers that are kept are worth their data.
  std::vector<std::byte*> fill() {
    std::vector<std::byte*> buffers;
    for (const Argument& each : executable.main.arguments) {
      buffers.push_back(memory_.emplace_back(each.size_bytes + kSpareBytes).data());
      for (std::byte& byte : memory_.back()) byte = static_cast<std::byte>(random_());
    }
    for (const isa::Instruction& instruction : instructions_) {
      const auto& product = std::get<isa::IntegerConvolution>(instruction);
      const int64_t depth = product.window.taps() * product.image.sizes[3];
      const int64_t rows = product.weights.sizes[2];
      auto* const weights = reinterpret_cast<int8_t*>(buffers[product.weights.buffer]);
      for (int64_t column = 0; column < element_count(product.totals.sizes); ++column) {
        int32_t total = 0;
        for (int64_t k = 0; k < 4 * rows; ++k) {
          int8_t& weight = weights[(column / 16 * rows + k / 4) * 64 + column % 16 * 4 + k % 4];
          total += k < depth ? weight : weight = 0;
        }
        reinterpret_cast<int32_t*>(buffers[product.totals.buffer])[column] = total;
        reinterpret_cast<int32_t*>(buffers[product.zeros.buffer])[column] = 0;
      }
      for (const isa::Operand& figures : product.inputs) {
        const double range = &figures == product.inputs.data() ? 3e-4 / std::sqrt(depth) : 1;
        for (float& value : std::span(reinterpret_cast<float*>(buffers[figures.buffer]), figures.sizes[2])) {
          value = static_cast<float>(std::uniform_real_distribution(-range, range)(random_));
        }
      }
    }
    return buffers;
  }

  Executable executable;

 private:
  static constexpr int64_t kArena = 1000;

  int64_t between(int64_t least, int64_t most) { return least + static_cast<int64_t>(random_() % (most - least + 1)); }
  // From 1 to `most`, and as likely in each octave.
  int64_t spread(double most) { return std::llround(std::pow(most, std::uniform_real_distribution()(random_))); }

  isa::Operand argument(DType dtype, const Dims& sizes, Argument::Kind kind = Argument::Kind::kRead) {
    executable.main.arguments.push_back({kind, element_count(sizes) * size_bytes(dtype)});
    return {std::ssize(executable.main.arguments) - 1, dtype, 0, sizes, contiguous_strides(sizes)};
  }

  isa::WindowAxis window(int64_t inputs, int64_t size, int64_t stride) {
    isa::WindowAxis axis{size, stride, between(0, size / 2), between(0, 5) == 0 ? 2 : 1};
    return axis.source(0, size - 1) < inputs + axis.padding ? axis : isa::WindowAxis{};
  }

  static int64_t results(const isa::WindowAxis& axis, int64_t inputs) {
    return (inputs + axis.padding - axis.source(0, axis.size - 1) - 1) / axis.stride + 1;
  }

  void add_epilogue(isa::IntegerConvolution& product, DType dtype, const Dims& sizes) {
    isa::VectorProgram& program = product.epilogue = {{kProduct, DType::kI32}};
    const auto last = [&] { return std::ssize(program) - 1; };
    const auto apply = [&](VectorOp op, const isa::Step& right) {
      program.push_back(right);
      program.push_back({op, DType::kF32, {last() - 1, last()}});
    };
    const auto with_number = [&](VectorOp op, float number) {
      apply(op, {kConstant, DType::kF32, {}, to_immediate(number, DType::kF32)});
    };
    const auto with_figures = [&](VectorOp op, int64_t stride) {
      const int64_t buffer = argument(DType::kF32, {sizes[2]}).buffer;
      product.inputs.push_back({buffer, DType::kF32, 0, sizes, {0, 0, stride}});
      apply(op, {kLoad, DType::kF32, {}, product.inputs.size() - 1});
    };
    if (dtype != DType::kI32) {
      program.push_back({kConvert, DType::kF32, {0}});
      with_figures(kMul, between(0, 5) > 0 ? 1 : 0);
      if (between(0, 3) > 0) with_figures(kAdd, 1);
      if (between(0, 1) > 0) with_number(kMax, 0);
      if (between(0, 3) == 0) with_number(kMin, 1.5);
    }
    if (size_bytes(dtype) == 1) {
      const float least = dtype == DType::kI8 ? -128 : 0;
      with_number(kMul, static_cast<float>(between(200, 900)) / 10);
      program.push_back({kRound, DType::kF32, {last()}});
      with_number(kAdd, least + static_cast<float>(between(0, 128)));
      with_number(kMax, least);
      with_number(kMin, least + 255);
      program.push_back({kConvert, dtype, {last()}});
    }
    program.push_back({kStore, dtype, {last()}});
  }

  isa::Operand add_layer(const isa::Operand& image, bool is_matmul, bool is_last) {
    isa::IntegerConvolution product{image};
    if (!is_matmul) {
      const int64_t size = std::array{1, 1, 2, 3, 3, 3, 5, 7}[between(0, 7)];
      const int64_t stride = std::array{1, 1, 1, 2, 2, 3}[between(0, 5)];
      product.window = {window(image.sizes[1], between(0, 5) > 0 ? size : 1, stride),
                        window(image.sizes[2], size, stride)};
    }
    product.out_height = results(product.window.y, image.sizes[1]);
    product.out_width = results(product.window.x, image.sizes[2]);
    product.zero_point = between(0, 255) - (image.dtype == DType::kI8 ? 128 : 0);
    const int64_t columns = spread(is_matmul ? 600 : 160);
    const int64_t panels = ceil_div(columns, isa::kPanelColumns);
    product.weights = argument(DType::kI8, {1, panels, ceil_div(product.window.taps() * image.sizes[3], 4), 64});
    product.zeros = argument(DType::kI32, {1, panels, isa::kPanelColumns});
    product.totals = argument(DType::kI32, {1, panels, isa::kPanelColumns});
    const DType dtype = std::array{DType::kU8, DType::kI8, DType::kF32, DType::kI32}[between(0, is_last ? 3 : 1)];
    const Dims sizes{1, image.sizes[0] * product.out_height * product.out_width, columns};
    add_epilogue(product, dtype, sizes);
    if (is_last) {
      product.outputs = {argument(dtype, sizes, Argument::Kind::kWrite)};
    } else {
      product.outputs = {{kArena, dtype, 0, sizes, contiguous_strides(sizes)}};
      executable.main.arena_bytes = element_count(sizes);
    }
    instructions_.emplace_back(product);
    const Dims shape{image.sizes[0], product.out_height, product.out_width, columns};
    return {kArena, dtype, 0, shape, contiguous_strides(shape)};
  }

  std::mt19937& random_;
  std::vector<isa::Instruction> instructions_;
  std::vector<std::vector<std::byte>> memory_;
};

// Smaller tiles, in either order. An image's lines keep to the cuts that `Slide` allows for.
void shrink_tiles(const timing::Workload& workload, timing::ChipPlan& plan, std::mt19937& random) {
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    timing::Tiling trial = plan.steps[index].tiling;
    for (const timing::Axis axis : {timing::kLines, timing::kColumns, timing::kDepth}) {
      if (axis == timing::kLines && workload.steps[index].nest->slide->y.results > 1) continue;
      trial.tile[axis] -= static_cast<int64_t>(random() % (2 * trial.tile[axis] / 3 + 1));
    }
    if (random() % 2 == 0)
      trial.order = {timing::kBatch, timing::kColumns, timing::kLines, timing::kRows, timing::kDepth};
    if (tile_footprint_bytes(workload.steps[index], trial, plan) <= static_cast<double>(plan.tile_area_bytes)) {
      plan.steps[index].tiling = trial;
    }
  }
}

void run_layers(Board& board, const Target& target, uint32_t seed, bool has_own_tiles) {
  std::mt19937 random(seed);
  while (true) {
    RandomLayers layers(random);
    const timing::Workload workload = timing::describe(layers.executable);
    timing::ChipPlan plan = timing::plan_chip(workload, target);
    if (has_own_tiles) shrink_tiles(workload, plan, random);
    const std::vector<timing::StepCost> costs = timing::price(workload, target, plan);
    if (timing::launch_cost(workload, costs, target).seconds * target.clock_hz > kMostCycles) continue;
    const tiles::TileProgram tiles = tiles::write_tiles(workload, target, plan);
    for (const LayerRun& run : execute(board, layers.executable.main, workload, tiles, layers.fill())) {
      if (!run.lack.empty()) throw std::runtime_error("seed " + std::to_string(seed) + ": the RTL lacks " + run.lack);
      std::cout << seed << ' ' << run.cycles << ' ' << costs[run.instruction].seconds * target.clock_hz << ' '
                << run.differing_results << ' ' << tiles.stages[run.instruction].tiles.size() << '\n';
    }
    return;
  }
}

}  // namespace
}  // namespace npu::rtl

int main(int count, char** arguments) {
  if (count < 7) return std::cerr << "usage: rtl_layers CORE CHIP FIRMWARE TARGET FIRST_SEED COUNT [own]\n", 2;
  const npu::Target target = npu::load_target(arguments[4]);
  const std::string firmware = (std::ostringstream() << std::ifstream(arguments[3], std::ios::binary).rdbuf()).str();
  npu::rtl::Board board({arguments[1], arguments[2], firmware, npu::rtl::memory_timing(target)});
  for (uint32_t seed = std::stoul(arguments[5]), end = seed + std::stoul(arguments[6]); seed < end; ++seed) {
    npu::rtl::run_layers(board, target, seed, count > 7);
  }
}
