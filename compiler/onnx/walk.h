// Goes through a graph's nodes in order, recording each that it can and noting why it cannot record the others.
#pragma once

#include <unordered_map>

#include "compiler/onnx/idioms/idioms.h"
#include "compiler/onnx/operators/table.h"

namespace npu::onnx {

class Walk {
 public:
  enum class Purpose : uint8_t {
    kImport,
    kSurvey,          // An axis with no range is given a guess.
    kSurveyOfRegions  // So are the elements of an input that a node needs.
  };

  // A named value. It has no array if its type is not known, or if there is a problem.
  struct Slot {
    std::optional<Array> array;
    std::string problem;  // Why no node can read it.
    bool is_guess = false;
  };

  Walk(const Graph& graph, const ImportOptions& options, Purpose purpose);

  model::Module& module() { return recorder_.module(); }
  std::vector<Verdict>& verdicts() { return verdicts_; }
  // For each node, the last node of the idiom that has made it dead, or else itself.
  const std::vector<size_t>& owners() const { return owners_; }
  // The computed outputs of the nodes that own themselves.
  std::vector<Ref> results() const;
  // Throws InvalidArgument if there is no such value.
  const Slot& slot(const std::string& name) const;

 private:
  using Scope = std::unordered_map<std::string, Slot>;

  void add_input(const ValueInfo& input);
  Operand size_of(const ValueInfo& input, size_t axis, bool& is_guess);
  void add_initializers(const Graph& graph);
  void define(const std::string& name, Slot slot);
  Slot stand_in(const std::string& name);

  void visit(size_t index);
  const Operator& entry_of(const Node& node) const;
  // Nothing, if the type of an input is not known.
  std::optional<NodeView> view_of(const Node& node, const Operator& entry, bool& is_guess);
  std::optional<Arrays> attempt(size_t index, Verdict& verdict);
  std::optional<Arrays> attempt_with_guesses(NodeView view, const Operator& entry, const std::vector<size_t>& needs);
  Arrays import_node(const NodeView& view, const Operator& entry);
  // These five are in subgraphs.cpp.
  Arrays import_subgraphs(const NodeView& view);
  Arrays import_graph_of(const NodeView& view, const char* attribute, const Arrays& inputs = {});
  Arrays import_branch(const NodeView& view);
  Arrays import_loop(const NodeView& view);
  Arrays import_scan(const NodeView& view);
  void check_codes(const Node& node, const Arrays& results) const;
  void absorb(size_t last, const Idiom& idiom);

  const Graph& graph_;
  const ImportOptions& options_;
  Purpose purpose_;
  Recorder recorder_;
  Lineage lineage_;
  std::vector<Scope> scopes_;
  std::string scope_name_;
  int open_regions_ = 0;  // Loops, and branches that the data decides.
  std::unordered_map<std::string, const ValueInfo*> declared_;
  std::unordered_map<std::string, std::vector<size_t>> readers_;  // The graph's outputs count as one past the nodes.
  std::map<std::string, Operand> axes_;                           // The inputs' axes, by name.
  std::unordered_map<std::string, int64_t> symbols_;              // What the declared types' symbols have been seen as.
  std::vector<Verdict> verdicts_;
  std::vector<size_t> owners_;
};

// As in "'encoder/conv1' (Conv)". A node with no name goes by its first output.
std::string label_of(const Node& node);

}  // namespace npu::onnx
