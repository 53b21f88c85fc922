// Compiling one eager call.
#pragma once

#include <ATen/core/function_schema.h>

#include "compiler/ops/op_table.h"
#include "csrc/aten/fusion/piece.h"
#include "csrc/aten/lowered_program.h"

namespace npu::aten {

// Whether the two take the same arguments, `out` tensors aside.
bool take_the_same(const c10::FunctionSchema& a, const c10::FunctionSchema& b);

// How a schema's arguments stand to its entry in the op table. It is the entry's own, or its in-place or `out` form.
struct OpForm {
  OpForm(const compiler::OpEntry& entry, const c10::FunctionSchema& schema);

  // Whether `value`, one of the arguments, travels in the command and so is no part of the program.
  bool is_late_number(std::span<const c10::IValue> arguments, const c10::IValue& value) const {
    if (!entry.has_changing_numbers || !value.isDouble()) return false;
    // Every float type holds these, so there is no range to check.
    const double number = value.toDouble();
    return number != 0 && number != 1 && std::fabs(number) <= 65504 &&
           (!arguments[0].isTensor() || arguments[0].toTensor().is_floating_point());
  }

  const compiler::OpEntry& entry;
  size_t argument_count;
  size_t input_count = 0;            // The arguments before the `out` tensors.
  std::vector<size_t> destinations;  // The arguments that receive the results. None in the functional form.
  bool is_in_place = false;
  bool takes_indices = false;  // Argument 1 is the list of advanced indexing.
  bool fills;                  // Every element gets the same value, so the destination may overlap itself.
};

// What the program depends on, besides the arguments' shapes and attributes.
struct Circumstances {
  bool has_weight = false;
  bool overlaps = false;  // A destination shares memory with an input in a way that the device cannot overwrite.
};

// The program's arguments are the inputs in order, a seed and a position if it draws random numbers, the results that
// are not omitted, and the updated tensors.
struct Plan {
  std::string refusal;  // Why there is no program.
  std::shared_ptr<LoweredProgram> program;
  std::shared_ptr<const Piece> piece;  // Null if the call is never fused with others.
  bool writes_destinations = false;    // If not, the results are new tensors, which are then copied there.
  std::vector<bool> is_omitted;        // For each result.
  std::vector<size_t> updated;         // Places among the call's tensors.
  int64_t random_words = 0;
};

// Raises if the arguments are wrong.
Plan make_plan(const OpForm& form, const c10::FunctionSchema& schema, std::span<const c10::IValue> arguments,
               Circumstances circumstances);

}  // namespace npu::aten
