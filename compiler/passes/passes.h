// The passes, in the order that compile() first runs them. Each leaves its IR valid, and all but those marked as
// required may be left out.
#pragma once

#include <functional>

#include "compiler/ir/schedule.h"

namespace npu::compiler {

// Folds chains of views and reshapes, identities, zero padding into convolutions and repeated heads into attention.
void simplify(Graph& graph);
void share_subexpressions(Graph& graph);
void remove_dead_code(Graph& graph);
// Turns matmul, scale, masks, softmax, matmul into one attention, unless something else reads the scores.
void fuse_attention(Graph& graph);
// Has a product of a half type, and the run of elementwise ops that alone reads it, round only at the end.
void skip_roundings(Graph& graph);
// Has what only moves or pools a quantised tensor work on its codes, and drops a rounding that gives them back.
void keep_bytes(Graph& graph);
// Has a lookup in a dequantised static table gather codes, and dequantise only the rows that it takes.
void gather_codes(Graph& graph);
// Has products of dequantised factors read their codes: in integers if both have codes, or else if the right is static.
void use_integers(Graph& graph);
// Turns small matmuls of one input by several static weights into one, on the weights side by side.
void merge_projections(Graph& graph);
// Computes dense 3x3 convolutions by static weights with under half the products, where that is faster.
void use_winograd(Graph& graph);
// Required. Spells out softmax, padding and dequantisation.
void expand_composites(Graph& graph);
// Packs the right side of a matmul when it is static, or is used by so many rows that packing it once pays.
void pack_weights(Graph& graph);
// Has an embedding that is tied to a matmul read the matmul's panels, so that the table is needed in one form only.
void gather_from_panels(Graph& graph);
// Has each reader of 16-bit codes dequantise them for itself. Sharing subexpressions would undo it.
void repeat_dequantizing(Graph& graph);

// Values that depend only on static inputs and constants. They are the outputs of its graph, and lie end to end in one
// buffer. Its nodes' origins are sets of the graph that it was cut from.
struct FoldedConstant {
  Graph graph;
  std::vector<int> sources;  // For each input of `graph`, its index in the graph that it was cut from.
};
// Replaces such values with new inputs, in the order of the results and their outputs. The device computes them, so
// folding changes no bit.
std::vector<FoldedConstant> fold_constants(Graph& graph);

// Required. Moves the inside of each loop and branch to a graph of its own.
void outline_regions(Graph& graph);
// Required. Gives each node strides, following the engines' needs through the elementwise ops between them, and adds
// a copy only where a view cannot give an engine what it needs.
void assign_layouts(Graph& graph);
// Required. One instruction for each node that computes, and a copy for each output. `compile_body` is
// needed if the graph has regions.
Schedule select_instructions(const Graph& graph, const std::function<Body(Graph)>& compile_body = {});

// Has a value written straight to where it would be copied.
void elide_copies(Schedule& schedule);
// Joins vector programs with each other and with the epilogues of matrix instructions.
void fuse_programs(Schedule& schedule);
// Required. Delays each output that would overwrite an input while that is still needed, and drops the
// copies of what such an output leaves as it was.
void protect_inputs(Schedule& schedule);

}  // namespace npu::compiler
