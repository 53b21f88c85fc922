// Adds a module's calls to a graph, one at a time.
#pragma once

#include "compiler/model/arithmetic.h"
#include "compiler/model/module.h"

namespace npu::model {

inline constexpr std::string_view kSeed = "npu::seed";
inline constexpr std::string_view kGenerator = "npu::generator";

// Whether a module can call it.
bool has_op(std::string_view op);

class Evaluator {
 public:
  // Gives the value of a Ref or an Extent, in `graph`.
  using Lookup = std::function<Item(const Operand&)>;

  Evaluator(const Module& module, compiler::Graph& graph, Lookup lookup);

  // These throw InvalidArgument or Unsupported. A result that the op omits is None.
  std::vector<Item> evaluate(const Call& call);
  Item item(const Operand& operand);
  compiler::Shape sizes(const Operand::List& operands);
  // An entry of the op table, or a composite.
  std::vector<compiler::Value> lower(const std::string& op, std::vector<compiler::Attribute> arguments);

  // Where the next random numbers are drawn from, once the module has a generator. `npu::seed(state)` gives it one,
  // from two i64: a seed and a position. `npu::generator()` gives those two as the calls before it have left them.
  // A module without one takes the two from its launch.
  std::optional<compiler::Value> position() const;
  void set_position(compiler::Value position);

  // As the calls so far have left it in their Effects.
  compiler::Size random_words() const { return effects_.random_words; }

 private:
  compiler::Attribute list(const Operand::List& operands);
  bool are_codes_in_bounds(const Call& call) const;
  std::optional<std::vector<Item>> evaluate_own(const Call& call, const std::vector<Item>& operands);

  const Module& module_;
  compiler::Graph& graph_;
  Lookup lookup_;
  compiler::Effects effects_;
  bool has_generator_ = false;
};

// A float that depends on sizes becomes a tensor that holds a number.
compiler::Attribute known_at_launch(const Item& item);
// Null if it is not a tensor.
const compiler::Value* tensor_in(const Item& item);

}  // namespace npu::model
