#include "device_model/rtl/execution.h"

#include <cstring>
#include <map>
#include <utility>

#include "device_model/engines/engine.h"
#include "device_model/isa/codec.h"
#include "device_model/rtl/tile_commands.h"
#include "device_model/timing/pricing.h"

namespace npu::rtl {
namespace {

using Bytes = std::vector<std::byte>;

// Far more than any command of a tile program takes, with its firmware. Past it, the board has hung.
constexpr uint64_t kMostCyclesOfACommand = 1 << 25;
// Results that the RTL fails to write show as these.
constexpr std::byte kUnwritten{0x7B};

// Calls `visit(element)` in row-major order.
template <class Visit>
void for_each_element(const isa::Operand& operand, std::span<std::byte* const> buffers, const Visit& visit) {
  std::byte* const start = start_of(operand, buffers);
  const int64_t width = size_bytes(operand.dtype);
  for (int64_t index = 0, count = element_count(operand.sizes); index < count; ++index) {
    visit(std::span(start + offset_of(index, operand.sizes, operand.strides) * width, width));
  }
}

int64_t dense_bytes(const isa::Operand& operand) { return element_count(operand.sizes) * size_bytes(operand.dtype); }

class HostRun {
 public:
  HostRun(const Program& program, std::span<std::byte* const> arguments)
      : instructions(isa::decode(program.words)),
        buffers(arguments.begin(), arguments.end()),
        arena_(program.arena_bytes + kSpareBytes) {
    if (std::ranges::any_of(instructions, [](const auto& each) { return std::holds_alternative<isa::Jump>(each); })) {
      throw std::invalid_argument("the program has a loop or a branch, which a tile program cannot hold");
    }
    buffers.push_back(arena_.data());
  }

  void run(const isa::Instruction& instruction) { prepare(instruction)({buffers, pool_}); }

  const std::vector<isa::Instruction> instructions;
  std::vector<std::byte*> buffers;

 private:
  Bytes arena_;
  ThreadPool pool_{1};
};

class BoardRun {
 public:
  BoardRun(Board& board, const timing::Workload& workload, HostRun& host)
      : board_(board), workload_(workload), host_(host) {}

  void run(const tiles::Stage& stage, LayerRun& result) {
    const timing::Step& step = workload_.steps.at(stage.first_step);
    const isa::Instruction& instruction = host_.instructions[step.instruction];
    const auto found = read_layer(instruction, step, stage, host_.buffers);
    const Layer* layer = std::get_if<Layer>(&found);
    result.lack = layer != nullptr ? lack_of_room(*layer, step, stage) : std::get<std::string>(found);
    result.place = result.lack.empty() ? LayerRun::Place::kRtl : LayerRun::Place::kModel;
    if (!result.lack.empty()) return host_.run(instruction);

    used_bytes_ = 0;
    laid_out_.clear();
    const Placement placement = lay_out(*layer);
    const std::vector<uint64_t> commands = tile_commands(*layer, stage, placement);
    bring_image(*layer, step, stage, placement.image);
    result.cycles = run_job(commands);
    fetch_results(*layer, step, stage, placement.out);

    host_.run(instruction);
    const std::byte* next = board_.memory().at(placement.out, dense_bytes(layer->out())).data();
    for_each_element(layer->out(), host_.buffers, [&](std::span<std::byte> element) {
      result.differing_results += std::memcmp(element.data(), next, element.size()) != 0 ? 1 : 0;
      std::memcpy(element.data(), std::exchange(next, next + element.size()), element.size());
    });
  }

 private:
  static std::optional<int64_t> kept_offset(const Layer& layer, const tiles::Stage& stage, Role role) {
    for (const tiles::Tile& tile : stage.tiles) {
      if (tile.passes.empty()) continue;
      const tiles::Part& part = tile.passes[0].operands.at(layer.access_of(role));
      return part.is_kept ? std::optional(part.offset_bytes) : std::nullopt;
    }
    return std::nullopt;
  }

  std::string lack_of_room(const Layer& layer, const timing::Step& step, const tiles::Stage& stage) const {
    const int64_t image_bytes = dense_bytes(layer.product->image);
    const timing::Value& image = workload_.values[step.accesses[layer.access_of(Role::kImage)].value];
    if (kept_offset(layer, stage, Role::kImage) && static_cast<double>(image_bytes) > image.size_bytes) {
      return "room for an image that repeats its elements";
    }
    const int64_t data_bytes =
        image_bytes + dense_bytes(layer.out()) + dense_bytes(layer.product->weights) + 8 * layer.columns();
    const size_t job_bytes = (stage.tiles.size() + 2) * (sizeof(CommandHeader) + sizeof(TileCommand));
    return data_bytes > Board::kDataBytes || job_bytes > Board::kMaxJobBytes ? "the memory for so large a layer" : "";
  }

  std::pair<uint32_t, std::byte*> allocate(int64_t size_bytes) {
    const uint64_t address = Board::kDataAddress + std::exchange(used_bytes_, used_bytes_ + size_bytes);
    return {address, board_.memory().at(address, size_bytes).data()};
  }

  uint32_t put(const isa::Operand& operand) {
    auto [address, next] = allocate(dense_bytes(operand));
    for_each_element(operand, host_.buffers,
                     [&](std::span<std::byte> element) { next = std::ranges::copy(element, next).out; });
    return address;
  }

  uint32_t put_one_row(const isa::Operand* figures) {
    if (figures == nullptr) return 0;
    isa::Operand row = *figures;
    row.sizes[1] = 1;
    return put(row);
  }

  // From the host's panels, whose rows have four channels of each of 16 columns.
  uint32_t put_weights(const Layer& layer, const timing::Range& channels, const timing::Range& columns) {
    const auto [entry, is_new] = laid_out_.try_emplace({channels.first, channels.count, columns.first, columns.count});
    if (!is_new) return entry->second;
    const isa::Operand& panels = layer.product->weights;
    const std::byte* const start = start_of(panels, host_.buffers);
    const int64_t taps = layer.product->window.taps();
    auto [address, next] = allocate(taps * channels.count * columns.count);
    for (int64_t row = 0; row < taps * channels.count; ++row) {
      const int64_t depth = row / channels.count * layer.channels() + channels.first + row % channels.count;
      for (int64_t column = columns.first; column < columns.first + columns.count; ++column) {
        const int64_t panel_row = column / isa::kPanelColumns * panels.sizes[2] + depth / 4;
        *next++ = start[panel_row * panels.sizes[3] + column % isa::kPanelColumns * 4 + depth % 4];
      }
    }
    return entry->second = address;
  }

  Placement lay_out(const Layer& layer) {
    const auto [out, results] = allocate(dense_bytes(layer.out()));
    std::fill_n(results, dense_bytes(layer.out()), kUnwritten);
    return {
        put(layer.product->image), put_one_row(layer.scales), put_one_row(layer.biases), out,
        [this, &layer](const auto& channels, const auto& columns) { return put_weights(layer, channels, columns); }};
  }

  static Transfer whole(const isa::Operand& operand, uint32_t address, int64_t offset_bytes) {
    return {address, static_cast<uint16_t>(offset_bytes), static_cast<uint16_t>(dense_bytes(operand)), 1, 1};
  }

  void bring_image(const Layer& layer, const timing::Step& step, const tiles::Stage& stage, uint32_t address) {
    const std::optional<int64_t> offset = kept_offset(layer, stage, Role::kImage);
    if (!offset) return;
    const isa::Operand& image = layer.product->image;
    const timing::Access& access = step.accesses[layer.access_of(Role::kImage)];
    const auto written = on_chip_.find(access.value);
    if (written != on_chip_.end() && access.folded.empty() && image.is_contiguous() &&
        written->second == std::tuple(image.buffer, image.offset, dense_bytes(image))) {
      return;
    }
    on_chip_.erase(access.value);
    run_alone({.loads = {whole(image, address, *offset)}});
  }

  void fetch_results(const Layer& layer, const timing::Step& step, const tiles::Stage& stage, uint32_t address) {
    const std::optional<int64_t> offset = kept_offset(layer, stage, Role::kOut);
    if (!offset) return;
    const isa::Operand& out = layer.out();
    const timing::Access& access = step.accesses[layer.access_of(Role::kOut)];
    run_alone({.store = whole(out, address, *offset)});
    if (access.folded.empty() && out.is_contiguous() &&
        access.size_bytes == workload_.values[access.value].size_bytes) {
      on_chip_[access.value] = {out.buffer, out.offset * size_bytes(out.dtype), dense_bytes(out)};
    }
  }

  void run_alone(const TileCommand& tile) {
    std::vector<uint64_t> words;
    append(tile, words);
    run_job(words);
  }

  int64_t run_job(std::span<const uint64_t> commands) {
    const Board::Outcome outcome =
        board_.run(commands, kMostCyclesOfACommand * (commands.size() / bus::kResetTileWords));
    if (!outcome.fault) return outcome.busy_cycles;
    throw std::runtime_error("the chip reports fault " + std::to_string(static_cast<int>(*outcome.fault)));
  }

  Board& board_;
  const timing::Workload& workload_;
  HostRun& host_;
  int64_t used_bytes_ = 0;
  std::map<std::array<int64_t, 4>, uint32_t> laid_out_;  // The boxes of this layer's weights.
  // The values that are in SRAM as the RTL wrote them, each with the host's buffer, offset and size of the same bytes.
  std::map<int, std::tuple<int64_t, int64_t, int64_t>> on_chip_;
};

}  // namespace

std::vector<LayerRun> execute(Board& board, const Program& program, const timing::Workload& workload,
                              const tiles::TileProgram& tiles, std::span<std::byte* const> buffers) {
  HostRun host(program, buffers);
  BoardRun chip(board, workload, host);
  std::map<int, const tiles::Stage*> stages;  // By instruction.
  for (const tiles::Stage& stage : tiles.stages) stages[workload.steps.at(stage.first_step).instruction] = &stage;
  std::vector<LayerRun> results;
  for (const isa::Instruction& instruction : host.instructions) {
    LayerRun& result = results.emplace_back(LayerRun{static_cast<int>(results.size()), isa::name_of(instruction)});
    const auto found = stages.find(result.instruction);
    found != stages.end() ? chip.run(*found->second, result) : host.run(instruction);
  }
  return results;
}

std::vector<LayerRun> simulate(Board& board, const Executable& executable, const Target& target,
                               std::span<std::byte* const> buffers, double most_cycles) {
  const timing::Workload workload = timing::describe(executable);
  const timing::ChipPlan plan = timing::plan_chip(workload, target);
  const std::vector<timing::StepCost> costs = timing::price(workload, target, plan);
  const double cycles = timing::launch_cost(workload, costs, target).seconds * target.clock_hz;
  if (cycles > most_cycles) {
    throw std::invalid_argument("it is modelled to take " + std::to_string(std::llround(cycles)) +
                                " cycles, and the limit is " + std::to_string(std::llround(most_cycles)));
  }
  std::vector<LayerRun> results =
      execute(board, executable.main, workload, tiles::write_tiles(workload, target, plan), buffers);
  for (size_t index = 0; index < costs.size(); ++index) {
    results[workload.steps[index].instruction].modelled_cycles = costs[index].seconds * target.clock_hz;
  }
  return results;
}

void run_on_host(const Program& program, std::span<std::byte* const> buffers) {
  HostRun host(program, buffers);
  for (const isa::Instruction& instruction : host.instructions) host.run(instruction);
}

}  // namespace npu::rtl
