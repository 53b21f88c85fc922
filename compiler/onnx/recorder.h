// A module under construction. Each call is also lowered at once, at the examples, which gives the types of its
// results.
#pragma once

#include "compiler/ir/size_table.h"
#include "compiler/model/evaluator.h"
#include "compiler/onnx/import.h"

namespace npu::onnx {

using model::Operand, model::Ref;

class Recorder {
 public:
  explicit Recorder(StoredCache* cache);

  model::Module& module() { return module_; }

  Extent variable(const model::Variable& variable);
  Ref input(model::Input input);
  // The tensor that the cache has under `key`, which is `tensor` the first time.
  Ref stored(const std::string& key, model::Stored tensor);
  // Throws InvalidArgument or Unsupported.
  Ref call(std::string op, Operand::List operands);

  // As Module::read_size.
  Ref read_size(Ref count, Operand most, Dimension range);

  // Of a Ref or an Extent, at the examples. Other sizes may give other values, even where this is fixed.
  model::Item item(const Operand& operand) const;
  // Whether the statement depends on a variable.
  bool varies(Ref ref) const { return statements_[ref.statement].varies; }

 private:
  struct Outcome {
    std::vector<model::Item> results;
    bool varies = false;
  };

  bool varies(const Operand::List& operands) const;
  void add_source(DType dtype, const compiler::Shape& shape, bool varies);

  StoredCache own_cache_;
  StoredCache& cache_;
  std::map<std::string, Ref> stored_;
  model::Module module_;
  compiler::SizeTable sizes_;
  compiler::Graph graph_;
  model::Evaluator evaluator_;
  compiler::Shape variables_;
  std::vector<Outcome> statements_;
};

}  // namespace npu::onnx
