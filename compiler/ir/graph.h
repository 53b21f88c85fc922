// The graph IR: tensors as values, in topological order, with no layout until assign_layouts gives them one.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "compiler/ir/ops.gen.h"
#include "compiler/ir/origins.h"
#include "compiler/ir/shape.h"
#include "device_model/isa/vector_program.h"

namespace npu::compiler {

using NodeId = int;
struct Graph;

// Most instructions have an op of the same name that is generated from the ISA table, in ops.gen.h. It has the
// instruction's attributes, and `has_x` for an optional operand x. Its inputs are the operands that are read, in the
// table's order. The ops here are the others.
namespace op {

template <class Kind>
concept FromTable = Kind::kIsFromTable;

struct Input {
  static constexpr const char* kName = "input";
  enum class Kind : uint8_t {
    kVariable,
    kStatic,     // Expected to stay the same between launches, like a weight. It need not.
    kImmediate,  // One element, passed by value.
    kFolded,     // A result of fold_constants. These have indices of their own.
  };
  int index = 0;
  Kind kind = Kind::kVariable;
  Shape strides;
  bool operator==(const Input&) const = default;
};

// Every element is the same.
struct Constant {
  static constexpr const char* kName = "constant";
  uint64_t bits = 0;
  bool operator==(const Constant&) const = default;
};

// 0, 1, 2, ...
struct Iota {
  static constexpr const char* kName = "iota";
  bool operator==(const Iota&) const = default;
};

struct Reshape {
  static constexpr const char* kName = "reshape";
  bool operator==(const Reshape&) const = default;
};

// Transposes, slices and broadcasts. Index i on axis a moves `i * steps[a]` along the source's axis `sources[a]`,
// from `starts`. An axis that repeats its elements, as one of size 1 does, has source kRepeat and step 0.
struct View {
  static constexpr const char* kName = "view";
  static constexpr int64_t kRepeat = -1;
  Dims sources;
  Dims steps;
  Shape starts;
  bool operator==(const View&) const = default;
};

// Its inputs have its shape.
struct Map {
  static constexpr const char* kName = "map";
  VectorOp function = VectorOp::kAdd;
  bool operator==(const Map&) const = default;
};

// The reduced axes stay, with size 1.
struct Reduce {
  static constexpr const char* kName = "reduce";
  VectorOp function = VectorOp::kReduceSum;
  Dims axes;  // Ascending.
  bool operator==(const Reduce&) const = default;
};

struct Scan {
  static constexpr const char* kName = "scan";
  using Instruction = isa::Scan;
  ScanKind kind = ScanKind::kSum;
  int64_t axis = 0;
  bool operator==(const Scan&) const = default;
};

// Softmax, Pad and Dequantize are kept whole for other passes to recognise, until expand_composites.
struct Softmax {
  static constexpr const char* kName = "softmax";
  int64_t axis = 0;
  bool zero_hidden_rows = false;
  bool operator==(const Softmax&) const = default;
};

struct Pad {
  static constexpr const char* kName = "pad";
  Shape before;
  uint64_t bits = 0;
  bool operator==(const Pad&) const = default;
};

// `(codes - zeros) * scales`, from the inputs codes, scales and zeros, which have its shape.
struct Dequantize {
  static constexpr const char* kName = "dequantize";
  Dims blocks;  // How many neighbours along each axis share their scale and zero. 0 is all of them.
  bool has_whole_zeros = true;
  std::optional<int64_t> least_nibble;  // If every code is known to be from this to 15 more.
  bool operator==(const Dequantize&) const = default;
};

// Input i is the box at `starts[i]`. The boxes cover the result once.
struct Assemble {
  static constexpr const char* kName = "assemble";
  std::vector<Shape> starts;
  bool operator==(const Assemble&) const = default;
};

struct Matmul {
  static constexpr const char* kName = "matmul";
  using Instruction = isa::Matmul;
  bool is_packed = false;
  bool operator==(const Matmul&) const = default;
};

struct Convolution {
  static constexpr const char* kName = "convolution";
  using Instruction = isa::Convolution;
  enum class Method : uint8_t { kDirect, kDepthwise, kWinograd };
  isa::Window window;
  Size out_height = 1;
  Size out_width = 1;
  Method method = Method::kDirect;
  bool operator==(const Convolution&) const = default;
};

// Its inputs are the base, the source and the indices. Axis a of the source moves along the base's axis `walked[a]`,
// or along none if that is View::kRepeat. Index i gives the place on the base's axis `indexed[i]`.
struct Scatter {
  static constexpr const char* kName = "scatter";
  using Instruction = isa::Scatter;
  ScatterKind kind = ScatterKind::kReplace;
  Dims walked;
  Dims indexed;
  bool wrap_negative = false;
  bool operator==(const Scatter&) const = default;
};

// The same values in memory of their own, in row-major order. Only passes make these.
struct Copy {
  static constexpr const char* kName = "copy";
  bool operator==(const Copy&) const = default;
};

// A loop or a branch starts as nodes among the others, so that passes treat its inside as they do the rest: see
// regions.h. Open takes the condition, and Enter a value and the Open. Close takes the Open, the next condition, and
// then each variable's Enter and next value. Leave takes the Close, and gives a variable's last value.
struct Open {
  static constexpr const char* kName = "open";
  using Instruction = isa::Jump;
  int number = 0;  // Tells it from another with the same condition.
  bool operator==(const Open&) const = default;
};

struct Enter {
  static constexpr const char* kName = "enter";
  int variable = -1;  // Negative for a value that stays the same.
  bool operator==(const Enter&) const = default;
};

struct Close {
  static constexpr const char* kName = "close";
  bool repeats = false;
  Size trips;
  bool operator==(const Close&) const = default;
};

struct Leave {
  static constexpr const char* kName = "leave";
  int variable = 0;
  bool operator==(const Leave&) const = default;
};

// What outline_regions makes of a Close. Its inputs are those of `body`: the condition, the variables' first values,
// and then what else it reads. Output i of the body overwrites its input i. The body's origins are sets of the main
// graph.
struct Region {
  static constexpr const char* kName = "region";
  std::shared_ptr<const Graph> body;
  Close passes;
  bool operator==(const Region&) const = default;
};

}  // namespace op

using Op = op::TableOpOr<op::Input, op::Constant, op::Iota, op::Reshape, op::View, op::Map, op::Reduce, op::Scan,
                         op::Softmax, op::Pad, op::Assemble, op::Matmul, op::Convolution, op::Scatter, op::Copy,
                         op::Dequantize, op::Open, op::Enter, op::Close, op::Leave, op::Region>;

// Where a node's elements are: in the buffer of `owner`, which is the node itself unless it is a view or a reshape.
struct Layout {
  NodeId owner = -1;
  Size offset;
  Shape strides;
};

struct Node {
  Op op;
  DType dtype = DType::kF32;
  Shape shape;  // Only an input or a constant has no elements.
  std::vector<NodeId> inputs;
  int origin = 0;  // Its sources, as a set of the graph's `origin_sets`.
  Layout layout;

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&op);
  }
  template <class Kind>
  bool is() const {
    return std::holds_alternative<Kind>(op);
  }
  bool is_map(VectorOp function) const { return is<op::Map>() && as<op::Map>()->function == function; }
  bool is_alias() const { return is<op::View>() || is<op::Reshape>(); }
  // Whether it takes an instruction and a buffer, unless a pass finds a way to do without.
  bool computes() const { return !inputs.empty() && !is_alias(); }
  int64_t rank() const { return std::ssize(shape); }
  Size size_bytes() const { return element_count(shape) * npu::size_bytes(dtype); }
};

// Written to a buffer of its own, with these strides.
struct Output {
  NodeId node = 0;
  Shape strides;
  int overwrites = -1;   // The input, of the same layout, whose memory a launch may give this output.
  bool is_kept = false;  // By Options::keep. No pass may treat the other outputs differently for it.
};

struct Graph {
  std::vector<Node> nodes;
  std::vector<Output> outputs;
  int input_count = 0;  // Unused inputs keep their places.
  int folded_count = 0;
  int origin = 0;  // Given to new nodes. A front end sets it to the ID of each source in turn.
  OriginSets origin_sets;
  std::vector<TrackedValue> values;  // By ID.
  std::vector<Requirement> requirements;

  const Node& operator[](NodeId id) const { return nodes[id]; }
  NodeId size() const { return static_cast<NodeId>(nodes.size()); }
  NodeId add(Node node) {
    nodes.push_back(std::move(node));
    return size() - 1;
  }
  // Points the outputs and the values to the new places of their nodes.
  void renumber_results(std::span<const NodeId> places) {
    for (Output& output : outputs) output.node = places[output.node];
    for (TrackedValue& value : values) value.node = value.node < 0 ? -1 : places[value.node];
  }

  template <class Kind>
  bool contains() const {
    return std::ranges::any_of(nodes, [](const Node& node) { return node.is<Kind>(); });
  }
};

// Throws InternalError if a node's inputs, shape, type or layout do not fit its op.
void verify(const Graph& graph);
std::string dump(const Graph& graph, const SourceMap& sources = {});

}  // namespace npu::compiler
