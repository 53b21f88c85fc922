// A module as a graph, for one class of sizes.
#pragma once

#include "compiler/compile.h"
#include "compiler/ir/size_table.h"
#include "compiler/model/control_flow.h"

namespace npu::model {

struct Compiled {
  // Its arguments are the module's inputs and stored tensors, and then its results. Those are the module's outputs and
  // updates, then flags for the assertions on values, then what the options keep.
  GuardedExecutable executable;
  Dims point;  // The values of the variables that it was compiled at.
  // At those values.
  int64_t arena_bytes = 0;
  int64_t peak_live_bytes = 0;
};

class Replay {
 public:
  // Throws InvalidArgument or Unsupported if the module cannot take the sizes in `point`. The message names the source,
  // unless it is a BrokenCondition.
  Replay(const Module& module, Dims point);

  Compiled compile(const compiler::Options& options) const;

 private:
  void declare_variables(const Operand::List& facts);
  Item look_up(const Operand& operand) const;
  std::vector<Item> run(const Statement& statement);
  void finish(const Output& output);

  const Module& module_;
  Dims point_;
  compiler::SizeTable sizes_;
  compiler::Graph graph_;
  Evaluator evaluator_;
  ControlFlow control_flow_;
  compiler::Shape variables_;
  compiler::Shape facts_;
  std::vector<std::vector<Item>> results_;
};

}  // namespace npu::model
