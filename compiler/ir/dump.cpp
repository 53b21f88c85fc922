#include <sstream>

#include "compiler/ir/graph.h"
#include "compiler/ir/size_table.h"
#include "device_model/isa/disassembler.h"

namespace npu::compiler {
namespace {

std::ostream& operator<<(std::ostream& out, const isa::Window& window) {
  return out << "window=" << window.y.size << 'x' << window.x.size << " stride=" << window.y.stride << 'x'
             << window.x.stride << " padding=" << window.y.padding << 'x' << window.x.padding
             << " dilation=" << window.y.dilation << 'x' << window.x.dilation;
}

const char* word_for(op::Input::Kind kind) {
  switch (kind) {
    case op::Input::Kind::kVariable:
      return "variable";
    case op::Input::Kind::kStatic:
      return "static";
    case op::Input::Kind::kImmediate:
      return "immediate";
    case op::Input::Kind::kFolded:
      break;
  }
  return "folded";
}

const char* word_for(op::Convolution::Method method) {
  switch (method) {
    case op::Convolution::Method::kDirect:
      return "direct";
    case op::Convolution::Method::kDepthwise:
      return "depthwise";
    case op::Convolution::Method::kWinograd:
      break;
  }
  return "winograd";
}

struct AttributePrinter {
  std::ostream& out;
  DType dtype;

  void operator()(const op::Input& input) const { out << ' ' << input.index << ' ' << word_for(input.kind); }
  void operator()(const op::Constant& constant) const { out << ' ' << isa::immediate_to_string(constant.bits, dtype); }
  void operator()(const op::View& view) const {
    out << " sources=" << to_string(view.sources) << " steps=" << to_string(view.steps)
        << " starts=" << to_string(view.starts);
  }
  void operator()(const op::Map& map) const { out << ' ' << name_of(map.function); }
  void operator()(const op::Reduce& reduce) const { out << ' ' << name_of(reduce.function) << to_string(reduce.axes); }
  void operator()(const op::Scan& scan) const { out << ' ' << name_of(scan.kind) << " axis=" << scan.axis; }
  void operator()(const op::Softmax& softmax) const { out << " axis=" << softmax.axis; }
  void operator()(const op::Pad& pad) const {
    out << " before=" << to_string(pad.before) << " with " << isa::immediate_to_string(pad.bits, dtype);
  }
  void operator()(const op::Assemble& assemble) const {
    for (const Shape& start : assemble.starts) out << ' ' << to_string(start);
  }
  void operator()(const op::Convolution& convolution) const {
    out << ' ' << convolution.window << ' ' << word_for(convolution.method);
  }
  void operator()(const op::Dequantize& dequantize) const { out << " blocks=" << to_string(dequantize.blocks); }
  void operator()(const op::Scatter& scatter) const {
    out << ' ' << name_of(scatter.kind) << " walked=" << to_string(scatter.walked)
        << " indexed=" << to_string(scatter.indexed);
  }
  void operator()(const op::Enter& enter) const { out << " variable=" << enter.variable; }
  void operator()(const op::Leave& leave) const { out << " variable=" << leave.variable; }
  void operator()(const op::Close& close) const { out << (close.repeats ? " repeats" : ""); }
  void operator()(const op::Region& region) const {
    (*this)(region.passes);
    out << " {\n" << dump(*region.body) << '}';
  }
  void operator()(const op::FromTable auto& kind) const {
    kind.attributes([&]<class Attribute>(const char* name, const Attribute& value) {
      if constexpr (std::is_same_v<Attribute, bool>) {
        if (value) out << ' ' << name;
      } else if constexpr (std::is_same_v<Attribute, isa::Window>) {
        out << ' ' << value;
      } else if constexpr (std::is_same_v<Attribute, Size>) {
        out << ' ' << name << '=' << formula_of(value);
      } else if constexpr (std::is_enum_v<Attribute>) {
        out << ' ' << name << '=' << name_of(value);
      } else {
        out << ' ' << name << '=' << value;
      }
    });
  }
  void operator()(const auto& /*plain*/) const {}
};

}  // namespace

std::string dump(const Graph& graph, const SourceMap& sources) {
  std::ostringstream out;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    out << '%' << id << ": " << name_of(node.dtype) << to_string(node.shape) << " = "
        << std::visit([](const auto& kind) { return kind.kName; }, node.op);
    std::visit(AttributePrinter{out, node.dtype}, node.op);
    for (const NodeId input : node.inputs) out << " %" << input;
    if (node.layout.owner >= 0) {
      out << " @ %" << node.layout.owner << '+' << formula_of(node.layout.offset) << '/'
          << to_string(node.layout.strides);
    }
    if (!sources.empty()) out << "  # " << describe(sources, graph.origin_sets.sources({&node.origin, 1}));
    out << '\n';
  }
  for (const Output& output : graph.outputs)
    out << "output %" << output.node << ' ' << to_string(output.strides) << '\n';
  return out.str();
}

}  // namespace npu::compiler
