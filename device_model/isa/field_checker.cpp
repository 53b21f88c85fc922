#include "device_model/isa/field_checker.h"

#include "device_model/isa/fault.h"

namespace npu::isa {

void FieldChecker::fail(const std::string& problem) const {
  throw Fault(FaultKind::kMalformedProgram, std::string("invalid ") + instruction_ + " instruction: " + problem);
}

void FieldChecker::require(bool holds, const char* rule) const {
  if (!holds) fail(std::string("it breaks the rule: ") + rule);
}

void FieldChecker::range(const char* field, int64_t value, int64_t least, int64_t most) const {
  if (value < least || value > most) {
    fail(std::string(field) + " has " + std::to_string(value) + " where the range is " + std::to_string(least) +
         " to " + std::to_string(most));
  }
}

void FieldChecker::window(const Window& value) const {
  for (const WindowAxis& axis : {value.y, value.x}) {
    for (const int64_t positive : {axis.size, axis.stride, axis.dilation})
      range("window", positive, 1, kMaxWindowValue);
    range("window", axis.padding, 0, kMaxWindowValue);
  }
}

// The bounds keep every offset that an engine can compute far from overflow.
void FieldChecker::geometry(const char* field, const Operand& value) const {
  range(field, value.rank(), 0, kMaxRank);
  range(field, value.offset, 0, kMaxElements);
  require(value.strides.size() == value.sizes.size(), "an operand has a stride for each size");
  int64_t count = 1;
  for (size_t axis = 0; axis < value.sizes.size(); ++axis) {
    range(field, value.sizes[axis], 1, kMaxElements / count);
    range(field, value.strides[axis], 0, kMaxElements / value.sizes[axis]);
    count *= value.sizes[axis];
  }
}

void FieldChecker::match(const char* field, const Operand& value, std::string_view shape) {
  DimsView rest = value.sizes;
  bool fits = true;
  for (size_t at = 0; fits && at < shape.size(); at += 2) {
    const bool is_run = shape[at] == '*';
    if (is_run) ++at;
    std::optional<DimsView>& bound = letters_[shape[at] - 'A'];
    // A new run takes the axes that the single letters after it leave.
    const size_t run_length = bound ? bound->size() : rest.size() - (shape.size() - at) / 2;
    const size_t length = is_run ? run_length : 1;
    fits = length <= rest.size() && (!bound || std::ranges::equal(*bound, rest.first(length)));
    if (fits) {
      bound = rest.first(length);
      rest = rest.subspan(length);
    }
  }
  if (!fits || !rest.empty()) {
    fail(std::string(field) + " has sizes " + to_string(value.sizes) + ", which do not fit " + std::string(shape));
  }
}

void FieldChecker::operand(const char* field, const Operand& value, uint32_t dtypes, std::string_view shape) {
  if ((dtypes & bit(value.dtype)) == 0) fail(std::string(field) + " cannot be " + name_of(value.dtype));
  // program() knows which of its inputs are read.
  require(value.buffer != kNoBuffer || std::string_view(field) == "inputs", "an operand in memory has a buffer");
  geometry(field, value);
  match(field, value, shape);
}

void FieldChecker::operand(const char* field, const std::optional<Operand>& value, uint32_t dtypes,
                           std::string_view shape) {
  if (value) operand(field, *value, dtypes, shape);
}

void FieldChecker::operand(const char* field, const std::vector<Operand>& values, uint32_t dtypes,
                           std::string_view shape) {
  range(field, std::ssize(values), 0, kMaxSteps);
  for (const Operand& value : values) operand(field, value, dtypes, shape);
}

void FieldChecker::program(const VectorProgram& steps, const std::vector<Operand>& inputs,
                           const std::vector<Operand>& outputs, std::optional<DType> product) const {
  range("program length", std::ssize(steps), 1, kMaxSteps);
  require(!outputs.empty(), "a program has an output");
  require(!product || !has_reduction(steps), "an epilogue has no reduction");
  std::vector<DType> types;
  for (size_t index = 0; index < steps.size(); ++index) {
    const Step& step = steps[index];
    types.clear();
    for (const int64_t argument : step.arguments) {
      range("a step's argument", argument, 0, static_cast<int64_t>(index) - 1);
      require(steps[argument].op != VectorOp::kStore, "a store has no value");
      types.push_back(steps[argument].dtype);
    }
    if (!is_well_typed(step.op, step.dtype, types)) {
      fail("step " + std::to_string(index) + " (" + name_of(step.op) + ") has the wrong number or types of arguments");
    }
    require(step.op != VectorOp::kProduct || step.dtype == product,
            "only an epilogue has a product, of its engine's type");
    if (step.op == VectorOp::kLoad || step.op == VectorOp::kOffset || step.op == VectorOp::kStore) {
      const std::vector<Operand>& operands = step.op == VectorOp::kStore ? outputs : inputs;
      require(step.immediate < operands.size(), "a step names an operand that exists");
      const Operand& named = operands[step.immediate];
      require(named.dtype == step.dtype, "a step has the type of its operand");
      require(step.op == VectorOp::kOffset || named.buffer != kNoBuffer, "an operand in memory has a buffer");
    }
  }
}

}  // namespace npu::isa
