#include "csrc/aten/fusion/piece.h"

#include <atomic>

#include "compiler/ir/builder.h"
#include "compiler/ir/table_ops.h"

namespace npu::aten {
namespace {

using compiler::Graph, compiler::Node, compiler::Shape, compiler::Value;
namespace op = compiler::op;

constexpr int64_t kMinOpeningBytes = 16 << 10;
// More would make the joined graph slow to compile.
constexpr compiler::NodeId kMaxNodes = 128;

// Not reductions, whose order follows the layout that the compiler chooses.
bool can_join(const Node& node) {
  if (node.is<op::Map>()) return !can_fault(node);
  return node.is_alias() || node.is<op::Input>() || node.is<op::Constant>() || node.is<op::Pad>() ||
         node.is<op::Assemble>() || node.is<op::Copy>() || node.is<op::Pack>() || node.is<op::Matmul>() ||
         node.is<op::Convolution>() || node.is<op::Pool>();
}

Piece::Operand operand_of(const Node& node, const Shape& strides) {
  const Dims order = compiler::memory_order(node.shape, strides);
  return {node.dtype, node.size_bytes().fixed(),
          is_contiguous(permuted(compiler::fixed(node.shape), order), permuted(compiler::fixed(strides), order))};
}

struct Stored {
  Value value;
  Shape strides;
  int input = -1;
};

// What a tensor of this shape and these strides finds in the same memory.
Value seen_as(const Stored& stored, const Shape& shape, const Shape& strides) {
  if (stored.value.shape() == shape && stored.strides == strides) return stored.value;
  const Dims order = compiler::memory_order(shape, strides);
  Dims back(order.size());
  for (int64_t axis = 0; axis < std::ssize(order); ++axis) back[order[axis]] = axis;
  const Value in_order = permute(stored.value, compiler::memory_order(stored.value.shape(), stored.strides));
  return permute(reshape(in_order, compiler::permuted(shape, order)), back);
}

}  // namespace

bool Piece::can_be(const Graph& graph) {
  return graph.size() <= kMaxNodes && std::ranges::all_of(graph.nodes, can_join);
}

std::shared_ptr<const Piece> Piece::of(Graph graph, bool has_weight, bool writes_destinations) {
  static std::atomic<uint64_t> count = 0;
  if (!can_be(graph)) return nullptr;
  Piece piece{.number = ++count, .writes_destinations = writes_destinations};
  for (const Node& node : graph.nodes) {
    const auto* input = node.as<op::Input>();
    if (input == nullptr) continue;
    if (node.size_bytes() == 0) return nullptr;
    piece.inputs.emplace_back(operand_of(node, input->strides)).kind = input->kind;
  }
  int64_t written_bytes = 0;
  for (const compiler::Output& output : graph.outputs) {
    const Operand& operand = piece.outputs.emplace_back(operand_of(graph[output.node], output.strides));
    if (operand.size_bytes > 0 && !operand.is_dense) return nullptr;
    written_bytes += operand.size_bytes;
  }
  piece.opens_run = has_weight && !writes_destinations && written_bytes >= kMinOpeningBytes;
  piece.graph = std::move(graph);
  return written_bytes > 0 ? std::make_shared<const Piece>(std::move(piece)) : nullptr;
}

Graph join(const Wiring& wiring) {
  Graph graph;
  std::vector<Stored> values;
  auto wire = wiring.inputs.begin();
  for (const std::shared_ptr<const Piece>& piece : wiring.pieces) {
    std::vector<compiler::NodeId> copies;
    for (Node node : piece->graph.nodes) {
      const auto* input = node.as<op::Input>();
      if (input == nullptr) {
        for (compiler::NodeId& id : node.inputs) id = copies[id];
        copies.push_back(graph.add(std::move(node)));
        continue;
      }
      if (*wire == std::ssize(values)) {
        const Value value = add_input(graph, node.dtype, node.shape, input->strides, input->kind);
        values.push_back({value, input->strides, graph.input_count - 1});
      }
      copies.push_back(seen_as(values[*wire++], node.shape, input->strides).id());
    }
    for (const compiler::Output& output : piece->graph.outputs) {
      values.push_back({{graph, copies[output.node]}, output.strides});
    }
  }
  for (const auto& [value, overwrites] : wiring.results) {
    add_output(values[value].value, values[value].strides, overwrites >= 0 ? values[overwrites].input : -1);
  }
  return graph;
}

}  // namespace npu::aten
