#include "device_model/engines/vector/short_rows.h"

#include <algorithm>

#include "device_model/engines/host/element_functions.h"

namespace npu {
namespace {

// A longer row that is dense in memory costs more to take apart than to reduce.
constexpr int64_t kLongestDenseRow = 8;
constexpr int64_t kFewestUnrolledRows = 256;

// The steps or operands that stand for one: one for each column, or just one if it is the same along a row.
using Copies = std::vector<int64_t>;

int64_t at_column(const Copies& copies, size_t column) { return copies[copies.size() == 1 ? 0 : column]; }

class RowUnroller {
 public:
  explicit RowUnroller(const isa::Vector& instruction)
      : program_(instruction.program),
        split_(instruction.outputs[0].rank() - instruction.row_rank),
        columns_(element_count(DimsView(instruction.outputs[0].sizes).subspan(split_))) {
    for (const isa::Operand& input : instruction.inputs) inputs_.push_back(add_columns(input, result_.inputs));
    for (const isa::Operand& output : instruction.outputs) outputs_.push_back(add_columns(output, result_.outputs));
  }

  isa::Vector unroll() && {
    values_.resize(program_.size());
    for (size_t index = 0; index < program_.size(); ++index) {
      const isa::Step& step = program_[index];
      if (form_of(step.op) == VectorForm::kReduce) {
        values_[index] = {fold(step)};
        continue;
      }
      // The interpreter computes a value in its output only if the store comes next.
      const size_t next = index + 1;
      const bool is_stored = step.op != VectorOp::kStore && next < program_.size() &&
                             program_[next].op == VectorOp::kStore && program_[next].arguments[0] == index &&
                             outputs_[program_[next].immediate].size() == copies_of(step);
      for (size_t column = 0; column < copies_of(step); ++column) {
        values_[index].push_back(add_copy(step, column));
        if (is_stored) add_copy(program_[next], column);
      }
      if (is_stored) index = next;
    }
    return std::move(result_);
  }

 private:
  Copies add_columns(const isa::Operand& operand, std::vector<isa::Operand>& operands) const {
    const DimsView sizes = DimsView(operand.sizes).subspan(split_);
    const DimsView strides = DimsView(operand.strides).subspan(split_);
    const bool varies = std::ranges::any_of(strides, std::identity());
    Copies copies;
    for (int64_t column = 0; column < (varies ? columns_ : 1); ++column) {
      copies.push_back(std::ssize(operands));
      isa::Operand& part = operands.emplace_back(operand);
      part.offset += offset_of(column, sizes, strides);
      part.sizes.resize(split_);
      part.strides.resize(split_);
    }
    return copies;
  }

  const Copies* operands_of(const isa::Step& step) const {
    if (step.op == VectorOp::kStore) return &outputs_[step.immediate];
    return step.op == VectorOp::kLoad || step.op == VectorOp::kOffset ? &inputs_[step.immediate] : nullptr;
  }

  size_t copies_of(const isa::Step& step) const {
    const Copies* operands = operands_of(step);
    size_t count = operands != nullptr ? operands->size() : 1;
    for (const int64_t argument : step.arguments) count = std::max(count, values_[argument].size());
    return count;
  }

  int64_t add(isa::Step step) {
    result_.program.push_back(std::move(step));
    return std::ssize(result_.program) - 1;
  }

  int64_t add_copy(isa::Step step, size_t column) {
    if (const Copies* operands = operands_of(step)) step.immediate = at_column(*operands, column);
    for (int64_t& argument : step.arguments) argument = at_column(values_[argument], column);
    return add(std::move(step));
  }

  // In the order of the reduction's lanes. Those that hold only its identity change nothing, but a sum's negative zero.
  int64_t fold(const isa::Step& step) {
    Copies lanes = values_[step.arguments[0]];
    lanes.resize(columns_, lanes[0]);
    for (int64_t half = isa::kReductionLanes / 2; half > 0; half /= 2) {
      for (int64_t lane = 0; lane < half && lane + half < columns_; ++lane) {
        lanes[lane] = add({combiner_of(step.op), step.dtype, {lanes[lane], lanes[lane + half]}});
      }
    }
    if (step.op != VectorOp::kReduceSum) return lanes[0];
    return add({VectorOp::kAdd, step.dtype, {lanes[0], add({VectorOp::kConstant, step.dtype})}});
  }

  const isa::VectorProgram& program_;
  int64_t split_;
  int64_t columns_;
  isa::Vector result_;
  std::vector<Copies> inputs_;
  std::vector<Copies> outputs_;
  std::vector<Copies> values_;
};

}  // namespace

std::optional<isa::Vector> with_short_rows_unrolled(const isa::Vector& instruction) {
  const DimsView sizes = instruction.outputs[0].sizes;
  const int64_t split = std::ssize(sizes) - instruction.row_rank;
  const int64_t columns = element_count(sizes.subspan(split));
  const auto has_rows_side_by_side = [&](const isa::Operand& operand) {
    return operand.strides[split - 1] <= 1 || operand.strides.back() == 0;
  };
  const bool is_interleaved = sizes[split - 1] >= columns &&
                              std::ranges::all_of(instruction.inputs, has_rows_side_by_side) &&
                              std::ranges::all_of(instruction.outputs, has_rows_side_by_side);
  // The maximum of one column would be its input, in place, which a store may overwrite while it is still needed.
  if (columns == 1 || columns > (is_interleaved ? isa::kReductionLanes : kLongestDenseRow) ||
      element_count(sizes.first(split)) < kFewestUnrolledRows ||
      columns * std::ssize(instruction.program) > int64_t{isa::kMaxSteps}) {
    return std::nullopt;
  }
  return RowUnroller(instruction).unroll();
}

}  // namespace npu
