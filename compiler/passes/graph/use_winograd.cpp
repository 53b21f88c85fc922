#include "compiler/passes/graph/rewriter.h"
#include "compiler/passes/passes.h"

namespace npu::compiler {
namespace {

// With fewer channels the transforms cost what they save. With fewer tiles, so does fetching the larger weights.
constexpr int64_t kMinChannels = 16;
constexpr int64_t kMinChannelPairs = 16 * 32;
constexpr int64_t kMinTiles = 12;
// Weights of a half type grow twice as much, so many of them need more tiles.
constexpr int64_t kManyChannelPairs = 256 * 256;
constexpr int64_t kMinHalfTiles = 32;

bool is_worth_tiling(const Node& node, const Node& image, const Node& panels) {
  const op::Convolution& convolution = *node.as<op::Convolution>();
  const int64_t tiles =
      (image.shape[0] * ceil_div(convolution.out_height, 2) * ceil_div(convolution.out_width, 2)).example();
  const int64_t channel_pairs = (image.shape[3] * node.shape[2]).example();
  const int64_t min_tiles = is_half(panels.dtype) && channel_pairs >= kManyChannelPairs ? kMinHalfTiles : kMinTiles;
  // A tile takes 16 products where a pixel takes 9, and those on an odd edge are part empty.
  return convolution.method == op::Convolution::Method::kDirect && convolution.window.is_dense_3x3() &&
         node.shape[0] == 1 && std::min(image.shape[3], node.shape[2]) >= kMinChannels &&
         image.shape[3] * node.shape[2] >= kMinChannelPairs && tiles >= min_tiles &&
         16 * tiles <= 6 * node.shape[1].example();
}

// From three taps along `axis` to the four points of a tile.
Value spread_taps(Value filter, int64_t axis) {
  const Value first = slice(filter, axis, 0, 1);
  const Value middle = slice(filter, axis, 1, 1);
  const Value last = slice(filter, axis, 2, 1);
  const Value ends = first + last;
  return concatenate({first, (ends + middle) * 0.5, (ends - middle) * 0.5, last}, axis);
}

}  // namespace

void use_winograd(Graph& graph) {
  if (!graph.contains<op::Convolution>()) return;
  const std::vector<bool> is_static = find_static_nodes(graph);
  Rewriter::apply(graph, [&](Rewriter& rewriter, NodeId id) -> std::optional<Value> {
    const Node& node = graph[id];
    if (!node.is<op::Convolution>() || !is_static[node.inputs[1]] ||
        !is_worth_tiling(node, graph[node.inputs[0]], graph[node.inputs[1]])) {
      return std::nullopt;
    }
    const Value image = rewriter[node.inputs[0]];
    const Value panels = rewriter[node.inputs[1]];
    const Value matrix = (panels.node().is<op::View>() ? panels.input(0) : panels).input(0);
    const Value filter = reshape(widen(matrix), {3, 3, image.size(3), node.shape[2]});
    const Value points = reshape(spread_taps(spread_taps(filter, 0), 1), {16, image.size(3), node.shape[2]});
    op::Convolution convolution = *node.as<op::Convolution>();
    convolution.method = op::Convolution::Method::kWinograd;
    return emit(rewriter.graph(), convolution, node.dtype, node.shape, {image, pack(points)});
  });
}

}  // namespace npu::compiler
