#include "compiler/ir/table_ops.h"
#include "compiler/passes/passes.h"

namespace npu::compiler {
namespace {

using sized::Operand;

Operand in_order(Operand operand, const Dims& order) {
  operand.sizes = permuted(operand.sizes, order);
  operand.strides = permuted(operand.strides, order);
  return operand;
}

class Selector {
 public:
  Selector(const Graph& graph, const std::function<Body(Graph)>& compile_body)
      : graph_(graph), compile_body_(compile_body), buffers_(graph.size(), isa::kNoBuffer) {}

  Schedule run() && {
    schedule_.arguments.resize(graph_.input_count);
    for (const Output& output : graph_.outputs) {
      const Node& node = graph_[output.node];
      const Size span_bytes = span_elements(node.shape, output.strides) * size_bytes(node.dtype);
      schedule_.arguments.push_back({Argument::Kind::kWrite, span_bytes});
    }
    schedule_.arguments.resize(schedule_.arguments.size() + graph_.folded_count);
    for (NodeId id = 0; id < graph_.size(); ++id) select(id);
    int64_t buffer = graph_.input_count;
    for (const Output& output : graph_.outputs) {
      const Node& node = graph_[output.node];
      origin_ = node.origin;
      if (node.size_bytes() > 0) add_copy(output.node, {buffer, node.dtype, 0, node.shape, output.strides});
      if (node.size_bytes() > 0 && output.overwrites >= 0) {
        schedule_.overwrites.push_back({output.overwrites, {buffer, node.dtype, 0, node.shape, output.strides}});
      }
      ++buffer;
    }
    schedule_.node_buffers = std::move(buffers_);
    return std::move(schedule_);
  }

 private:
  Operand operand(NodeId id) const {
    const Node& node = graph_[id];
    return {buffers_[node.layout.owner], node.dtype, node.layout.offset, node.shape, node.layout.strides};
  }

  int64_t add_temporary(Size size_bytes) {
    schedule_.temporary_bytes.push_back(size_bytes);
    return schedule_.buffer_count() - 1;
  }

  void add(sized::Instruction instruction) { schedule_.tasks.push_back({std::move(instruction), {origin_}}); }

  // Stores `function` of the inputs, or the one input itself, walking the axes in `order`.
  void add_program(std::optional<VectorOp> function, std::span<const NodeId> inputs, const Operand& out,
                   const Dims& order, int64_t row_rank = 0) {
    sized::Vector vector{.outputs = {in_order(out, order)}, .row_rank = row_rank};
    Dims arguments;
    for (const NodeId input : inputs) {
      arguments.push_back(std::ssize(vector.program));
      const Node& owner = graph_[graph_[input].layout.owner];
      if (const auto* constant = owner.as<op::Constant>()) {
        vector.program.push_back({VectorOp::kConstant, owner.dtype, {}, constant->bits});
      } else {
        const VectorOp source = owner.is<op::Iota>() ? VectorOp::kOffset : VectorOp::kLoad;
        vector.program.push_back({source, owner.dtype, {}, vector.inputs.size()});
        vector.inputs.push_back(in_order(operand(input), order));
      }
    }
    if (function) vector.program.push_back({*function, out.dtype, std::move(arguments)});
    vector.program.push_back({VectorOp::kStore, out.dtype, {std::ssize(vector.program) - 1}});
    add(std::move(vector));
  }

  void add_copy(NodeId source, const Operand& out) {
    add_program(std::nullopt, {&source, 1}, out, memory_order(out.sizes, out.strides));
  }

  void select(NodeId id) {
    const Node& node = graph_[id];
    origin_ = node.origin;
    if (const auto* input = node.as<op::Input>()) {
      const bool is_folded = input->kind == op::Input::Kind::kFolded;
      buffers_[id] = input->index + (is_folded ? graph_.input_count + std::ssize(graph_.outputs) : 0);
      schedule_.arguments[buffers_[id]] = {
          input->kind == op::Input::Kind::kImmediate ? Argument::Kind::kImmediate : Argument::Kind::kRead,
          operand(id).end_bytes()};
    } else if (const auto* leave = node.as<op::Leave>()) {
      buffers_[id] = buffers_[node.inputs[0]] + 1 + leave->variable;
    } else if (!node.is_alias() && !node.inputs.empty()) {
      buffers_[id] = add_temporary(node.size_bytes());
      std::visit([&](const auto& kind) { select(kind, node, operand(id)); }, node.op);
    }
  }

  void select(const op::Map& map, const Node& node, const Operand& out) {
    add_program(map.function, node.inputs, out, memory_order(out.sizes, out.strides));
  }

  void select(const op::Copy& /*copy*/, const Node& node, const Operand& out) { add_copy(node.inputs[0], out); }

  // The reduced axes go last in their logical order, so that the sum does not depend on the layout.
  void select(const op::Reduce& reduce, const Node& node, Operand out) {
    Dims order = memory_order(out.sizes, out.strides);
    std::erase_if(order, [&](int64_t axis) { return std::ranges::count(reduce.axes, axis) > 0; });
    order.insert(order.end(), reduce.axes.begin(), reduce.axes.end());
    out.sizes = graph_[node.inputs[0]].shape;
    for (const int64_t axis : reduce.axes) out.strides[axis] = 0;
    add_program(reduce.function, node.inputs, out, order, std::ssize(reduce.axes));
  }

  void select(const op::Scan& scan, const Node& node, const Operand& out) {
    Dims order = memory_order(out.sizes, out.strides);
    std::erase(order, scan.axis);
    order.push_back(scan.axis);
    add(sized::Scan{in_order(operand(node.inputs[0]), order), in_order(out, order), scan.kind});
  }

  void select(const op::Assemble& assemble, const Node& node, const Operand& out) {
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      Operand box = out;
      box.sizes = graph_[node.inputs[index]].shape;
      for (int64_t axis = 0; axis < out.rank(); ++axis) box.offset += assemble.starts[index][axis] * out.strides[axis];
      add_copy(node.inputs[index], box);
    }
  }

  void select(const op::Gather& gather, const Node& node, const Operand& out) {
    Dims order = memory_order(out.sizes, out.strides);
    sized::Gather instruction{in_order(out, order), operand(node.inputs[0]), {}, gather.wrap_negative};
    for (const NodeId index : std::span(node.inputs).subspan(1))
      instruction.indices.push_back(in_order(operand(index), order));
    while (std::ssize(order) < instruction.source.rank()) order.push_back(std::ssize(order));
    instruction.source = in_order(instruction.source, order);
    add(std::move(instruction));
  }

  void select(const op::Scatter& scatter, const Node& node, const Operand& out) {
    const Operand source = operand(node.inputs[1]);
    Operand target{out.buffer, out.dtype, out.offset, source.sizes};
    for (const int64_t axis : scatter.walked)
      target.strides.push_back(axis == op::View::kRepeat ? 0 : out.strides[axis]);
    for (const int64_t axis : scatter.indexed) {
      target.sizes.push_back(out.sizes[axis]);
      target.strides.push_back(out.strides[axis]);
    }
    sized::Scatter instruction{operand(node.inputs[0]), out, source, target, {}, scatter.kind, scatter.wrap_negative};
    for (const NodeId index : std::span(node.inputs).subspan(2)) instruction.indices.push_back(operand(index));
    add(std::move(instruction));
  }

  void select(const op::Matmul& matmul, const Node& node, const Operand& out) {
    sized::Matmul instruction{.a = operand(node.inputs[0]), .outputs = {out}, .epilogue = store_product(node.dtype)};
    (matmul.is_packed ? instruction.packed_b : instruction.b) = operand(node.inputs[1]);
    add(std::move(instruction));
  }

  void select(const op::Convolution& convolution, const Node& node, const Operand& out) {
    const auto& [window, height, width, method] = convolution;
    const Operand image = operand(node.inputs[0]);
    const Operand weights = operand(node.inputs[1]);
    if (method == op::Convolution::Method::kWinograd) {
      add(sized::Winograd{image, weights, {out}, {}, store_product(node.dtype), window, height, width});
    } else {
      const bool depthwise = method == op::Convolution::Method::kDepthwise;
      add(sized::Convolution{image, weights, {out}, {}, store_product(node.dtype), window, height, width, depthwise});
    }
  }

  // The region's own buffer holds its condition, and the variables have the next ones.
  void select(const op::Region& region, const Node& node, const Operand& condition) {
    const auto first_task = std::ssize(schedule_.tasks);
    Graph graph = *region.body;
    std::vector<Operand> places;
    for (const NodeId input : node.inputs) {
      Operand& place = places.emplace_back(operand(input));
      if (places.size() > graph.outputs.size()) continue;
      const int64_t buffer = places.size() == 1 ? condition.buffer : add_temporary(graph_[input].size_bytes());
      place = {buffer, place.dtype, 0, place.sizes, contiguous_strides(place.sizes)};
      add_copy(input, place);
    }
    for (Node& inner : graph.nodes) {
      if (auto* input = std::get_if<op::Input>(&inner.op)) input->strides = places[input->index].strides;
    }
    for (const Output& output : graph.outputs) places.push_back(Operand(places[output.overwrites]));
    Body body = compile_body_(std::move(graph));
    places.push_back({add_temporary(body.arena_bytes)});

    const int64_t length = std::ssize(body.tasks);
    add(sized::Jump{condition, length + (region.passes.repeats ? 2 : 1)});
    for (Task& task : body.tasks) {
      for_each_use(task, [&](Operand& inner, isa::Access) {
        if (inner.buffer == isa::kNoBuffer) return;
        inner.offset += places[inner.buffer].offset;
        inner.buffer = places[inner.buffer].buffer;
      });
      schedule_.tasks.push_back(std::move(task));
    }
    if (region.passes.repeats) add(sized::Jump{std::nullopt, -1 - length, region.passes.trips});
    std::vector<Task> all(schedule_.tasks.begin() + first_task, schedule_.tasks.end());
    schedule_.tasks.resize(first_task);
    add(sized::Jump{});
    schedule_.tasks.back().body = std::move(all);
  }

  void select(const auto& /*from_table*/, const Node& node, const Operand& out) {
    std::vector<Operand> inputs;
    inputs.reserve(node.inputs.size());
    for (const NodeId input : node.inputs) inputs.push_back(operand(input));
    add(table_instruction(node, std::move(inputs), out));
  }

  const Graph& graph_;
  const std::function<Body(Graph)>& compile_body_;
  std::vector<int64_t> buffers_;  // Of each node that owns one.
  Schedule schedule_;
  int origin_ = 0;
};

}  // namespace

Schedule select_instructions(const Graph& graph, const std::function<Body(Graph)>& compile_body) {
  return Selector(graph, compile_body).run();
}

}  // namespace npu::compiler
