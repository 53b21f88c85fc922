#include "device_model/engines/matrix/integer/integer_epilogue.h"

#include "device_model/engines/host/scratch.h"
#include "device_model/engines/vector/backtrack.h"

namespace npu {
namespace {

using enum VectorOp;
using Matrices = IntegerEpilogue::Matrices;

Matrices matrices_of(const isa::Operand& operand) {
  const auto stride = [&](int64_t from_end) {
    const int64_t axis = operand.rank() - from_end;
    return axis >= 0 && operand.sizes[axis] > 1 ? operand.strides[axis] : 0;
  };
  return {operand.buffer, size_bytes(operand.dtype), operand.offset, stride(3), stride(2), stride(1)};
}

bool has_dense_rows(const isa::Operand& operand) { return operand.strides.back() == 1 || operand.sizes.back() == 1; }

bool is_dense_load(const Backtrack& value, Matrices& found) {
  if (value.loaded() == nullptr || !has_dense_rows(*value.loaded())) return false;
  found = matrices_of(*value.loaded());
  return true;
}

bool is_load_by_row(const Backtrack& value, Matrices& found) {
  if (value.loaded() == nullptr || matrices_of(*value.loaded()).column_stride != 0) return false;
  found = matrices_of(*value.loaded());
  return true;
}

std::optional<IntegerEpilogue::Correction> as_correction(Backtrack value) {
  if (!value.take(kConvert, DType::kI32) || value.step().op != kSub || value.step().dtype != DType::kI64) {
    return std::nullopt;
  }
  IntegerEpilogue::Correction correction;
  Backtrack product = value.argument(0);
  Backtrack term = value.argument(1);
  const auto is_for_columns = [&](const Backtrack& factor) {
    return is_dense_load(factor, correction.of_columns) && correction.of_columns.row_stride == 0;
  };
  const bool fits = product.take(kConvert, DType::kI64) && product.step().op == kProduct &&
                    term.take_with(kMul, is_for_columns, DType::kI64) && is_load_by_row(term, correction.of_rows);
  return fits ? std::optional(correction) : std::nullopt;
}

// The interpreter raises the faults of these, even if nothing uses their results.
bool may_fault(const isa::Step& step) {
  return step.op == kCheck ||
         (step.dtype == DType::kI64 && form_of(step.op) == VectorForm::kBinary && step.op != kSub && step.op != kMul);
}

// Rewrites the program to take that step's value as the product, unless it also reads the product in another way.
bool start_from(isa::VectorProgram& program, int64_t index) {
  isa::VectorProgram rest = program;
  rest[index] = {kConstant, program[index].dtype};
  if (std::ranges::count(without_unused_steps(rest), kProduct, &isa::Step::op) > 0) return false;
  rest[index].op = kProduct;
  program = without_unused_steps(rest);
  return true;
}

// Rewrites the program to start from the corrected product, if it reads the product in no other way.
std::optional<IntegerEpilogue::Correction> take_correction(isa::VectorProgram& program,
                                                           std::span<const isa::Operand> inputs) {
  if (std::ranges::any_of(program, may_fault)) return std::nullopt;
  for (int64_t index = 0; index < std::ssize(program); ++index) {
    const auto correction = as_correction({program, inputs, index});
    if (correction) return start_from(program, index) ? correction : std::nullopt;
  }
  return std::nullopt;
}

// `(byte - zero) * step`, back to the byte.
bool take_decoding(Backtrack& value, float& zero, float& step) {
  step = 1;
  zero = 0;
  value.take(kMul, step);
  value.take(kSub, zero);
  return value.take(kConvert) && size_bytes(value.step().dtype) == 1 && is_small_and_whole(zero);
}

// The shortcut, the clamp and the rounding, any of which may be missing.
IntegerEpilogue::Usual take_ending(Backtrack& value) {
  IntegerEpilogue::Usual usual;
  simd::Rescaling& formula = usual.formula;
  formula.rounding = value.take_rounding();
  value.take(kMin, formula.most);
  value.take(kMax, formula.least);
  value.take_with(kAdd, [&](Backtrack shortcut) {
    const bool fits = take_decoding(shortcut, formula.zero, formula.step) && is_dense_load(shortcut, usual.codes);
    formula.has_signed_codes = fits && shortcut.step().dtype == DType::kI8;
    return fits;
  });
  return usual;
}

// `usual` with its scales and addends, if `value` is the product with those.
std::optional<IntegerEpilogue::Usual> with_scaling(IntegerEpilogue::Usual usual, Backtrack value, bool has_columns) {
  for (const int index : {1, 0}) {
    value.take_with(kAdd, [&](const Backtrack& addend) { return is_dense_load(addend, usual.addends[index]); });
  }
  if (has_columns) {
    value.take_with(kMul, [&](const Backtrack& scales) { return is_load_by_row(scales, usual.row_scales); });
  }
  const bool fits =
      value.take_with(kMul, [&](const Backtrack& scales) { return is_dense_load(scales, usual.scales); }) &&
      value.take(kConvert) && value.step().op == kProduct;
  return fits ? std::optional(usual) : std::nullopt;
}

// Rewrites the program to start from the scaled sums, with as many of their addends as it can.
std::optional<IntegerEpilogue::Usual> take_scaling(isa::VectorProgram& program, std::span<const isa::Operand> inputs,
                                                   bool has_columns) {
  if (std::ranges::any_of(program, may_fault)) return std::nullopt;
  for (int64_t index = std::ssize(program); index-- > 0;) {
    const auto scaling = with_scaling({}, {program, inputs, index}, has_columns);
    if (scaling && start_from(program, index)) return scaling;
  }
  return std::nullopt;
}

std::optional<IntegerEpilogue::Usual> as_usual(const isa::VectorProgram& program, std::span<const isa::Operand> inputs,
                                               std::span<const isa::Operand> outputs,
                                               std::optional<IntegerEpilogue::EarlyRounding>& early) {
  if (std::ranges::count(program, kStore, &isa::Step::op) != 1 || program.back().op != kStore) return std::nullopt;
  const isa::Operand& out = outputs[program.back().immediate];
  if (std::ranges::any_of(program, may_fault) || !has_dense_rows(out)) return std::nullopt;

  Backtrack value(program, inputs, program.back().arguments[0]);
  IntegerEpilogue::Usual usual = take_ending(value);
  usual.out = matrices_of(out);
  if (!usual.formula.rounding && out.dtype != DType::kF32) return std::nullopt;
  if (const auto whole = with_scaling(usual, value, out.sizes.back() > 1)) return whole;

  IntegerEpilogue::EarlyRounding found;
  if (!take_decoding(value, found.zero, found.step)) return std::nullopt;
  found.is_signed = value.step().dtype == DType::kI8;
  const IntegerEpilogue::Usual ending = take_ending(value);
  const auto first = with_scaling(ending, value, out.sizes.back() > 1);
  if (!first || !first->formula.rounding) return std::nullopt;
  found.first = *first;
  early = found;
  return usual;
}

// Replaces the sums by their codes less the zero point, and gives the scales of those.
Tile round_early(const IntegerEpilogue::EarlyRounding& early, simd::Rescaling formula, simd::Rescale rescale,
                 int32_t* sums, int64_t rows, int64_t columns) {
  thread_local Scratch bytes;
  thread_local Scratch floats;
  const int64_t stride = round_up(columns, isa::kPanelColumns);
  auto* const codes = bytes.get<uint8_t>(rows * stride);
  formula.out = tile_of(codes, stride);
  rescale(formula, sums, rows, columns);
  const int offset = early.is_signed ? 128 : 0;
  const int zero = static_cast<int>(early.zero) + offset;
  std::transform(codes, codes + rows * stride, sums, [=](uint8_t code) { return (code ^ offset) - zero; });
  auto* const steps = floats.get<float>(columns);
  std::fill_n(steps, columns, early.step);
  return tile_of(steps, 0);
}

}  // namespace

IntegerEpilogue::IntegerEpilogue(isa::VectorProgram program, const std::vector<isa::Operand>& inputs,
                                 const std::vector<isa::Operand>& outputs)
    : group_rows_(outputs[0].sizes[outputs[0].rank() - 2]),
      correction_(take_correction(program, inputs)),
      usual_(as_usual(program, inputs, outputs, early_)) {
  if (usual_) return;
  scaling_ = take_scaling(program, inputs, outputs[0].sizes.back() > 1);
  interpreter_.emplace(program, inputs, outputs, 1);
}

void IntegerEpilogue::run(const EngineContext& context, int64_t group, int64_t row, int64_t rows, int64_t column,
                          int64_t columns, int32_t* sums) const {
  const auto block_of = [&](const Matrices& all) -> Tile {
    if (all.buffer == isa::kNoBuffer) return {};
    const int64_t offset = all.offset + group * all.group_stride + row * all.row_stride + column * all.column_stride;
    return {context.buffers[all.buffer] + offset * all.element_bytes, all.row_stride, all.column_stride};
  };
  if (correction_) {
    // The difference wraps to 32 bits, so only the low halves of its factors matter.
    thread_local Scratch scratch;
    auto* const of_columns = scratch.get<int32_t>(columns);
    std::copy_n(block_of(correction_->of_columns).row<int64_t>(0), columns, of_columns);
    Tile of_rows = block_of(correction_->of_rows);
    of_rows.row_stride *= 2;
    subtract_outer_(sums, rows, columns, of_rows, of_columns);
  }
  const auto bound = [&](const Usual& usual) {
    simd::Rescaling formula = usual.formula;
    formula.scales = block_of(usual.scales);
    formula.row_scales = block_of(usual.row_scales);
    formula.addends = {block_of(usual.addends[0]), block_of(usual.addends[1])};
    formula.codes = block_of(usual.codes);
    formula.out = block_of(usual.out);
    return formula;
  };
  if (!usual_) {
    Tile product = tile_of(sums, round_up(columns, isa::kPanelColumns));
    if (scaling_) {
      thread_local Scratch scratch;
      simd::Rescaling formula = bound(*scaling_);
      formula.out = product = tile_of(scratch.get<float>(rows * columns), columns);
      rescale_(formula, sums, rows, columns);
    }
    return interpreter_->run(context, {group * group_rows_ + row, rows, column, columns}, product);
  }
  simd::Rescaling formula = bound(*usual_);
  if (early_) formula.scales = round_early(*early_, bound(early_->first), rescale_, sums, rows, columns);
  rescale_(formula, sums, rows, columns);
}

}  // namespace npu
