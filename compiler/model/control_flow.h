// The loops and branches of a module. The statements between two of these calls run inside them:
//
//   loop = npu::loop(condition, [first values])
//   npu::repeat(loop, condition, [next values], [rows], most passes, whether it makes them all)
//
//   test = npu::if(condition)
//   other = npu::else(test, [results])
//   npu::end(other, [results])
//
// Result 0 of each is None. After it, `loop` gives the variables as a pass starts with them. `repeat` gives their last
// values, and then for each of `rows` a stack of what the passes gave, with zeros up to the most. `end` gives the
// results of the arm that ran.
//
// A condition is a tensor of one bool, or a bool. A statement inside may use any value from outside, but not the other
// way round. An arm that the sizes rule out is not lowered.
#pragma once

#include "compiler/ir/regions.h"
#include "compiler/model/evaluator.h"

namespace npu::model {

inline constexpr size_t kMaxNesting = 32;

bool is_control_edge(std::string_view op);

// For whoever wants only types: the results of an edge, as if its loop made one pass or its last arm ran.
std::vector<Item> types_of_edge(const Call& call, compiler::Graph& graph, Evaluator& evaluator);

// Follows one replay of a module, which must show it every statement in order.
class ControlFlow {
 public:
  ControlFlow(const Module& module, compiler::Graph& graph, Evaluator& evaluator)
      : module_(module), graph_(graph), evaluator_(evaluator) {}

  // Gives its results, unless it is an ordinary call that is to be lowered. Throws InvalidArgument or Unsupported.
  std::optional<std::vector<Item>> visit(const Call& call);
  // After each statement.
  void note_statement() { owners_.push_back(frames_.empty() ? -1 : frames_.back().edge); }
  // A result of `statement`, as the present statement may use it.
  Item brought_in(Item item, int statement) const;
  // Has the bool computed whenever the statements around it are.
  void keep(compiler::Value check);
  // The bools that must be outputs for that.
  const std::vector<compiler::Value>& finish() const;

 private:
  using Values = std::vector<compiler::Value>;
  struct Frame {
    int edge;  // The statement that began it.
    // There are none of these two if the sizes decide the condition.
    std::optional<compiler::RegionBuilder> region;
    std::optional<compiler::Value> condition;
    bool is_skipped = false;
    Values checks;
    Values first_arm;  // Its results, in the second.
  };

  Frame& begin(std::optional<compiler::Value> condition);
  void require_partner(const Call& call, std::string_view partner) const;
  void leave(Values& last);
  compiler::Value condition_of(const Operand& operand);
  Values with_hidden_variables(Values values);
  std::vector<Item> begin_loop(const Call& call);
  std::vector<Item> end_loop(const Call& call);
  void begin_first_arm(const Call& call);
  void begin_second_arm(const Call& call);
  Values close_arm(const Call& call, std::string_view partner);

  const Module& module_;
  compiler::Graph& graph_;
  Evaluator& evaluator_;
  std::vector<Frame> frames_;
  std::vector<int> owners_;  // By statement, the edge of its frame, or -1.
  Values outer_checks_;
  int skipped_depth_ = 0;  // Of the loops and branches inside an arm that is skipped.
};

}  // namespace npu::model
