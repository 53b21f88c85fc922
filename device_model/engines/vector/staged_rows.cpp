#include "device_model/engines/vector/staged_rows.h"

#include <algorithm>

#include "device_model/engines/host/scratch.h"

namespace npu {
namespace {

// A task takes whole cache lines of floats, and enough of them to repay its start.
constexpr int64_t kLineElements = 16;
constexpr int64_t kMinStagedElements = 16 << 10;
constexpr int64_t kMaxStagedElements = 8 << 20;
constexpr int64_t kMinStagedColumns = 128;

// How many of a row's elements lie side by side, if those are not neighbours in the row. 0 if the operand is better
// read in place.
int64_t interleaving(const isa::Operand& operand, int64_t split) {
  const DimsView strides = DimsView(operand.strides).subspan(split);
  if (strides.back() <= 1 || std::ranges::count(strides, 0) > 0) return 0;
  const auto dense = std::ranges::find(strides, 1);
  return dense == strides.end() ? 0 : operand.sizes[split + (dense - strides.begin())];
}

// The instruction on `rows` of its last row axis. Operand i starts buffer 2i, and its copy is buffer 2i + 1.
std::vector<Routine> prepare_stages(isa::Vector part, const std::vector<bool>& is_staged, int64_t split, int64_t rows) {
  std::vector<Routine> stages;
  std::vector<Routine> stores;
  int64_t index = 0;
  for (auto* operands : {&part.outputs, &part.inputs}) {
    for (isa::Operand& operand : *operands) {
      std::fill_n(operand.sizes.begin(), split - 1, 1);
      operand.sizes[split - 1] = rows;
      operand.buffer = 2 * index;
      operand.offset = 0;
      if (!is_staged[index++]) continue;
      const isa::Operand place = operand;
      ++operand.buffer;
      for (int64_t axis = operand.rank(), stride = 1; axis-- > 0; stride *= operand.sizes[axis]) {
        operand.strides[axis] = stride;
      }
      if (operands == &part.outputs) {
        stores.push_back(prepare_routine(isa::Copy{operand, place}));
      } else {
        stages.push_back(prepare_routine(isa::Copy{place, operand}));
      }
    }
  }
  stages.push_back(prepare_routine(part));
  stages.insert(stages.end(), stores.begin(), stores.end());
  return stages;
}

}  // namespace

std::optional<Routine> prepare_staged_rows(const isa::Vector& instruction) {
  // An offset would count from the task's first row.
  if (std::ranges::count(instruction.program, VectorOp::kOffset, &isa::Step::op) > 0) return std::nullopt;
  std::vector<isa::Operand> operands = instruction.outputs;
  operands.insert(operands.end(), instruction.inputs.begin(), instruction.inputs.end());
  const Dims sizes = operands[0].sizes;
  const int64_t split = std::ssize(sizes) - instruction.row_rank;
  const int64_t columns = element_count(DimsView(sizes).subspan(split));
  std::vector<bool> is_staged;
  int64_t together = 0;
  for (const isa::Operand& operand : operands) {
    if (operand.buffer == isa::kNoBuffer) return std::nullopt;
    const int64_t count = interleaving(operand, split);
    is_staged.push_back(count > 0);
    together = std::max(together, count);
  }
  if (together == 0 || columns < kMinStagedColumns) return std::nullopt;
  const int64_t rows = sizes[split - 1];
  const int64_t line_rows = ceil_div(kLineElements, together);
  const int64_t task_rows = std::min(rows, round_up(ceil_div(kMinStagedElements, columns), line_rows));
  if (task_rows * columns > kMaxStagedElements) return std::nullopt;

  const int64_t down = ceil_div(rows, task_rows);
  const std::array stages{prepare_stages(instruction, is_staged, split, task_rows),
                          prepare_stages(instruction, is_staged, split, rows - (down - 1) * task_rows)};
  Dims copy_offsets_bytes{0};
  for (size_t index = 0; index < operands.size(); ++index) {
    const int64_t bytes = is_staged[index] ? task_rows * columns * size_bytes(operands[index].dtype) : 0;
    copy_offsets_bytes.push_back(copy_offsets_bytes.back() + round_up(bytes, 64));
  }
  return [=](const EngineContext& context) {
    const DimsView outer = DimsView(sizes).first(split - 1);
    const int64_t tasks = element_count(outer) * down;
    context.pool.run(tasks, [&](int64_t task) {
      thread_local Scratch scratch;
      thread_local std::vector<std::byte*> starts;
      auto* const copies = scratch.get<std::byte>(copy_offsets_bytes.back());
      starts.clear();
      for (size_t index = 0; index < operands.size(); ++index) {
        const isa::Operand& operand = operands[index];
        const int64_t offset =
            offset_of(task / down, outer, operand.strides) + task % down * task_rows * operand.strides[split - 1];
        starts.push_back(context.start(operand) + offset * size_bytes(operand.dtype));
        starts.push_back(copies + copy_offsets_bytes[index]);
      }
      // A lone task has the whole pool.
      const EngineContext inner{starts, tasks == 1 ? context.pool : ThreadPool::alone()};
      for (const Routine& stage : stages[task % down + 1 == down ? 1 : 0]) stage(inner);
    });
  };
}

}  // namespace npu
