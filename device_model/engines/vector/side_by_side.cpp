#include "device_model/engines/vector/side_by_side.h"

#include <algorithm>
#include <cmath>

#include "device_model/engines/host/element_functions.h"
#include "device_model/engines/host/scratch.h"
#include "device_model/engines/host/vector_routines.h"
#include "device_model/engines/vector/backtrack.h"
#include "device_model/isa/facts.gen.h"

namespace npu {
namespace {

// The lanes of so many rows stay in L1.
constexpr int64_t kMostRowsTogether = 128;
constexpr int64_t kFewestRowsTogether = 8;
constexpr int64_t kSideBySideGrain = 16 << 10;

class SideBySide {
 public:
  // `rest` reads the reduced values from buffer 0, and operand i of `operands` from buffer i + 1.
  SideBySide(const isa::Operand& source, VectorOp op, const isa::Vector& rest, std::vector<isa::Operand> operands)
      : source_(source),
        identity_(op == VectorOp::kReduceSum   ? 0
                  : op == VectorOp::kReduceMax ? -INFINITY
                                               : INFINITY),
        combine_(find_routine(combiner_of(op), DType::kF32)),
        combine_wide_(find_routine(combiner_of(op), DType::kF64)),
        rest_(prepare_routine(rest)),
        operands_(std::move(operands)),
        rows_(source.sizes[source.rank() - 2]),
        columns_(source.sizes.back()),
        all_rows_(element_count(source.sizes) / columns_),
        runs_(ceil_div(columns_, isa::kReductionRun)) {}

  void operator()(const EngineContext& context) const {
    thread_local Scratch scratch;
    auto* const results = scratch.get<float>(runs_ * all_rows_);
    const int64_t lines = all_rows_ / rows_ * runs_;
    const int64_t wanted = std::max(ceil_div(rows_, kMostRowsTogether), ceil_div(context.pool.threads(), lines));
    const int64_t together = round_up(ceil_div(rows_, wanted), 16);
    const int64_t across = ceil_div(rows_, together);
    const int64_t grain = kSideBySideGrain / (together * std::min(columns_, isa::kReductionRun));
    context.pool.run_ranges(lines * across, grain, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        const int64_t row = index % across * together;
        const int64_t run = index / across % runs_;
        const int64_t outer = index / across / runs_;
        reduce_run(context, outer, run, row, std::min(together, rows_ - row),
                   results + run * all_rows_ + outer * rows_ + row);
      }
    });
    if (runs_ > 1) join_runs(results);
    thread_local std::vector<std::byte*> starts;
    starts.assign(1, reinterpret_cast<std::byte*>(results));
    for (const isa::Operand& operand : operands_) starts.push_back(context.start(operand));
    rest_({starts, context.pool});
  }

 private:
  void reduce_run(const EngineContext& context, int64_t outer, int64_t run, int64_t row, int64_t rows,
                  float* out) const {
    thread_local Scratch scratch;
    auto* const lanes = scratch.get<float>(isa::kReductionLanes * rows);
    const auto combine = [&](Tile a, Tile b, float* to, int64_t count) {
      const std::array arguments{a, b};
      const bool is_flat = b.row_stride == rows;
      combine_(arguments.data(), tile_of(to, rows), is_flat ? 1 : count, is_flat ? count * rows : rows);
    };
    const int64_t stride = source_.strides.back();
    const int64_t columns = std::min(isa::kReductionRun, columns_ - run * isa::kReductionRun);
    const float* const from = context.start<float>(source_) + row + run * isa::kReductionRun * stride +
                              offset_of(outer, DimsView(source_.sizes).first(source_.rank() - 2), source_.strides);
    for (int64_t column = 0; column < columns; column += isa::kReductionLanes) {
      combine(column == 0 ? tile_of(&identity_, 0, 0) : tile_of(lanes, rows), tile_of(from + column * stride, stride),
              lanes, std::min(isa::kReductionLanes, columns - column));
    }
    // Lanes that hold only the identity would change nothing.
    for (int64_t half = isa::kReductionLanes / 2; half > 0; half /= 2) {
      const int64_t count = std::min(half, columns - half);
      if (count > 0) combine(tile_of(lanes, rows), tile_of(lanes + half * rows, rows), lanes, count);
    }
    std::copy_n(lanes, rows, out);
  }

  // In float64. The totals replace the first run's results.
  void join_runs(float* results) const {
    thread_local Scratch scratch;
    auto* const totals = scratch.get<double>(2 * all_rows_);
    double* const next = std::copy_n(results, all_rows_, totals);
    const std::array arguments{tile_of(totals, 0), tile_of(next, 0)};
    for (int64_t run = 1; run < runs_; ++run) {
      std::copy_n(results + run * all_rows_, all_rows_, next);
      combine_wide_(arguments.data(), arguments[0], 1, all_rows_);
    }
    std::transform(totals, totals + all_rows_, results, [](double total) { return convert<float>(total); });
  }

  isa::Operand source_;
  float identity_;
  TileRoutine combine_;
  TileRoutine combine_wide_;
  Routine rest_;
  std::vector<isa::Operand> operands_;
  int64_t rows_;  // That lie side by side.
  int64_t columns_;
  int64_t all_rows_;
  int64_t runs_;
};

}  // namespace

std::optional<Routine> prepare_side_by_side(const isa::Vector& instruction) {
  using enum VectorOp;
  const isa::VectorProgram& program = instruction.program;
  const auto reduces = [](const isa::Step& step) { return form_of(step.op) == VectorForm::kReduce; };
  // A step that can fault must run even if nothing uses it, and an offset would count from its operand's start.
  const auto must_stay = [](const isa::Step& step) { return can_fault(step.op, step.dtype) || step.op == kOffset; };
  if (instruction.row_rank != 1 || std::ranges::count_if(program, reduces) != 1 ||
      std::ranges::any_of(program, must_stay))
    return std::nullopt;
  const auto reduction = std::ranges::find_if(program, reduces);
  const isa::Step& load = program[reduction->arguments[0]];
  if (reduction->op == kReduceProd || load.op != kLoad || load.dtype != DType::kF32) return std::nullopt;
  const isa::Operand& source = instruction.inputs[load.immediate];
  const int64_t split = source.rank() - 1;
  if (source.strides[split - 1] != 1 || source.sizes[split - 1] < kFewestRowsTogether || source.strides.back() <= 1) {
    return std::nullopt;
  }

  isa::Vector rest{instruction.outputs, instruction.inputs, program};
  rest.program[reduction - program.begin()] = {kLoad, DType::kF32, {}, load.immediate};
  const auto reads_source = [&](const isa::Step& step) { return step.op == kLoad && step.immediate == load.immediate; };
  rest.program = without_unused_steps(rest.program);
  if (std::ranges::count_if(rest.program, reads_source) != 1) return std::nullopt;
  std::vector<isa::Operand> operands;
  for (auto* some : {&rest.outputs, &rest.inputs}) {
    for (isa::Operand& operand : *some) {
      const bool is_source = &operand == &rest.inputs[load.immediate];
      if (operand.buffer == isa::kNoBuffer || (!is_source && operand.strides.back() != 0)) return std::nullopt;
      operands.push_back(operand);
      operand.sizes.pop_back();
      operand.strides.pop_back();
      operand.offset = 0;
      operand.buffer = is_source ? 0 : std::ssize(operands);
      if (is_source) operand.strides = contiguous_strides(operand.sizes);
    }
  }
  return SideBySide(source, reduction->op, rest, std::move(operands));
}

}  // namespace npu
