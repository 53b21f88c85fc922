#include "device_model/isa/code_steps.h"

#include <iterator>

#include "device_model/isa/facts.gen.h"

namespace npu::isa {
namespace {

bool holds_short_codes(const Step& step) {
  return step.dtype == DType::kU8 || step.dtype == DType::kI8 || step.dtype == DType::kI16;
}

// Walks back from a step through the operations of it that are asked for, each by a constant.
struct Chain {
  const VectorProgram& program;
  int64_t place;
  std::vector<int64_t> taken;

  bool take(VectorOp op) {
    const Step& step = program[place];
    if (step.op != op || step.dtype != DType::kF32) return false;
    if (step.arguments.size() == 2 && program[step.arguments[1]].op != VectorOp::kConstant) return false;
    taken.push_back(place);
    place = step.arguments[0];
    return true;
  }

  bool is_rounding() {
    if (!take(VectorOp::kMin) || !take(VectorOp::kMax)) return false;
    take(VectorOp::kAdd);
    if (!take(VectorOp::kRound)) return false;
    if (!take(VectorOp::kMul)) take(VectorOp::kDiv);
    return true;
  }

  bool is_return() {
    if (!take(VectorOp::kMul)) return false;
    take(VectorOp::kSub);
    return take(VectorOp::kConvert) && holds_short_codes(program[place]);
  }
};

}  // namespace

std::vector<bool> find_requantizing_steps(const VectorProgram& program) {
  std::vector<bool> found(program.size());
  for (int64_t place = 0; place < std::ssize(program); ++place) {
    const Step& step = program[place];
    const bool gives_codes = step.op == VectorOp::kConvert && holds_short_codes(step);
    Chain chain{program, gives_codes ? step.arguments[0] : place, {}};
    if (!(gives_codes ? chain.is_rounding() : chain.is_return())) continue;
    for (const int64_t taken : chain.taken) found[taken] = true;
  }
  return found;
}

std::vector<bool> find_table_steps(const VectorProgram& program) {
  constexpr int64_t kNothing = -1;
  constexpr int64_t kMore = -2;
  std::vector<int64_t> codes;  // The step that each one is a function of.
  std::vector<bool> found;
  for (const Step& step : program) {
    const VectorForm form = form_of(step.op);
    const bool varies = form == VectorForm::kReduce || (form == VectorForm::kSource && step.op != VectorOp::kConstant);
    int64_t code = varies ? kMore : kNothing;
    for (const int64_t argument : step.arguments) {
      if (codes[argument] != kNothing) code = code == kNothing || code == codes[argument] ? codes[argument] : kMore;
    }
    found.push_back(code >= 0 && cost_of(step.op) == VectorCost::kFunction);
    codes.push_back(holds_short_codes(step) ? std::ssize(codes) : code);
  }
  return found;
}

}  // namespace npu::isa
