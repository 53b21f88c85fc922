// The one way into the compiler. A front end records a program as a Module, and then asks for its `support`
// (support.h), for executables (compilation.h), or for a package (bake.h).
//
// This folder depends on the rest of compiler/ and on device_model/{isa,program,package,targets}. It has no PyTorch.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <variant>

#include "device_model/package/manifest.h"
#include "device_model/program/source_map.h"

namespace npu::model {

// One result of a statement: a tensor, or a number that depends on sizes.
struct Ref {
  int statement = -1;
  int result = 0;

  // Another result of the same call. A list of tensors counts as its elements.
  Ref operator[](int index) const { return {statement, index}; }
  auto operator<=>(const Ref&) const = default;
};

// An argument of a call. An Extent is a size that is known only at launch.
struct Operand {
  using List = std::vector<Operand>;
  std::variant<std::monostate, bool, int64_t, double, std::string, DType, Extent, Ref, List> value;

  Operand() = default;
  Operand(std::initializer_list<Operand> elements) : value(List(elements)) {}
  template <class Kind>
    requires std::is_constructible_v<decltype(value), Kind>
  Operand(Kind given) : value(std::move(given)) {}  // NOLINT(google-explicit-constructor)

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&value);
  }
};

using NamedOperands = std::vector<std::pair<std::string, Operand>>;

struct TensorType {
  DType dtype = DType::kF32;
  Dims sizes;
};

// Host memory, which stays valid while `owner` is held.
struct Bytes {
  std::span<const std::byte> view;
  std::shared_ptr<const void> owner;
};

// A row-major tensor that travels with the program. Modules that hold the same one share it in a package.
struct Stored {
  std::string name;
  TensorType type;
  // Called whenever the elements are needed, so that a model is never held twice. Without it, the module can be
  // compiled and priced but not baked.
  std::function<Bytes()> content;
  bool is_state = false;  // Some module updates it, and its content is its first value.
};

// A size that is chosen when the program runs.
struct Variable {
  Dimension range;
  int64_t example = 1;
  // A smaller value gets an executable of its own. A size that is fixed at 1 broadcasts with no guard on the others.
  int64_t varies_from = 2;
  bool is_read = false;  // The data chooses it: see Module::read_size.
};

struct Input {
  enum class Kind : uint8_t {
    kVariable,
    kStatic,     // Expected to stay the same between launches, as a weight does. It need not.
    kImmediate,  // One element, passed by value.
    kNumber,     // The same, for a Python number, which does not decide the type of a result.
  };
  std::string name;
  DType dtype = DType::kF32;
  Operand::List sizes;
  std::optional<Operand::List> strides;  // Row-major, if there are none.
  Kind kind = Kind::kVariable;
  std::optional<Ref> like;  // An earlier tensor, whose type and sizes stand in for those here.
};

struct Call {
  std::string op;
  Operand::List operands;  // In the order of the op's schema.
  // What the front end expects of some results, at the examples of the variables.
  std::vector<std::pair<int, TensorType>> expected;
};

struct Statement {
  std::variant<Input, std::shared_ptr<const Stored>, Call> what;
  SourceId source = 0;
};

struct Output {
  std::string name;
  Operand value;             // A tensor, or an integer, which becomes one with no axes.
  Dims order;                // Of its axes in memory, from the outermost. Row-major, if it is empty.
  std::optional<Ref> place;  // The input or the state that it replaces.
};

inline constexpr std::string_view kReadSize = "npu::read_size";

// Calls `visit` with each Ref in a const or mutable operand.
template <class AnyOperand, class Visit>
void for_each_ref(AnyOperand& operand, const Visit& visit) {
  if (auto* ref = std::get_if<Ref>(&operand.value)) visit(*ref);
  if (auto* list = std::get_if<Operand::List>(&operand.value)) {
    for (auto& element : *list) for_each_ref(element, visit);
  }
}

// Recording checks only that names and references exist, and throws compiler::InvalidArgument if not. Shapes and types
// are checked when the recording is replayed, which is once for each set of sizes that is compiled.
class Module {
 public:
  // The type of `sin` of an integer, and of other floats whose type is not given.
  explicit Module(DType default_float = DType::kF32) : default_float_(default_float) {}

  Extent variable(Variable variable);
  // Later statements come from here. Before the first call, each is a source of its own.
  SourceId set_source(Source source);
  // The same, for one that the module has.
  void resume_source(SourceId source);
  SourceId current_source() const { return current_source_; }

  Ref input(Input input);
  Ref stored(std::shared_ptr<const Stored> tensor);
  // `op` is an entry of the op table, a composite (composites.h), arithmetic on numbers (arithmetic.h), or the edge of
  // a loop or a branch (control_flow.h). If it has a schema (schema.h), operands may be named, and those that have a
  // default may be left out.
  Ref call(std::string op, Operand::List operands, const NamedOperands& named = {});
  // The integer `count`, which the device has computed, as a size. It is within `range`, and at most the size `most`.
  // A package runs the statements before this, waits, and chooses its next program by the count (stages.h).
  Ref read_size(Ref count, Operand most, Dimension range);
  // `support` refuses a call that gives another type, and goes on with this one past a call that it has refused.
  void expect(Ref result, TensorType type);

  void output(std::string name, Operand value, Dims order = {});
  // When the program ends, an input or a state holds `value`, broadcast and converted. Calls still read the old value.
  void update(Ref place, Ref value);

  // The integers that a launch is given, which its executable checks against these. By default they are the variables.
  // Each variable must be among them by itself.
  void set_facts(Operand::List facts);

  DType default_float() const { return default_float_; }
  const std::vector<Variable>& variables() const { return variables_; }
  Dims example() const;
  const SourceMap& sources() const { return sources_; }
  const std::vector<Statement>& statements() const { return statements_; }
  const std::vector<Output>& outputs() const { return outputs_; }
  Operand::List facts() const;
  // Null if the statement is of another kind.
  const Stored* stored_at(Ref ref) const;
  const Call* call_at(Ref ref) const { return std::get_if<Call>(&statements_.at(ref.statement).what); }
  // Whether it is a weight, or a view or a dequantisation of weights, which any part of a program can have for nothing.
  bool is_weight(Ref ref) const { return is_weight_.at(ref.statement); }

 private:
  Ref add(decltype(Statement::what) what, const std::string& name, const std::string& op);
  void check(const Operand& operand, int depth = 0) const;

  DType default_float_;
  std::vector<Variable> variables_;
  SourceMap sources_;
  SourceId current_source_ = -1;
  std::vector<Statement> statements_;
  std::vector<bool> is_weight_;
  std::vector<Output> outputs_;
  std::optional<Operand::List> facts_;
};

}  // namespace npu::model
