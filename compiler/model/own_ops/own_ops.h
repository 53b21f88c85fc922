// The composites that ATen has no fit for. They have no schema, so a call gives every operand, in this order.
#pragma once

#include "compiler/ops/op_table.h"

namespace npu::model {

// The layers of a language model, which all give f32.
// npu::widening_linear(input [M, K], weight [N, K]) reads a weight of a half type as it is, for an input of f32.
// npu::block_linear(input [M, K], blocks, format, N) and npu::block_embedding(indices [M], blocks, format, N) are the
// instructions block_matmul and block_gather.
// npu::cached_attention(query, keys, values, positions, key scales or None, value scales or None, scale, cap, reach)
// is that instruction.
void add_decoding(compiler::OpTable& table);

// npu::pool(input, kind, kernel, stride, padding before, padding after, dilation, ceil_mode), over any number of axes.
// The kind is "max", "argmax" (a position in the flattened input), "sum", "mean", or "padded_mean", which counts the
// padding too.
void add_pool(compiler::OpTable& table);

// npu::dequantize(codes, scale, zero point or None, axis, block, least code if they fit 4 bits or None), giving f32.
// npu::quantize(input, scale, zero point or None, axis, block, least code, greatest code, dtype, divides).
// With a block of 0, a scale or a zero point has one element, or one for each along the axis. Otherwise it has the
// tensor's rank, and one element for each block along the axis. Unless it `divides`, it multiplies by the reciprocal.
void add_quantization(compiler::OpTable& table);

// npu::recurrence(input, cell, input weight, hidden weight, input bias, hidden bias, hidden state, cell state,
// peepholes, lengths, is_reversed, clip, activations), giving the outputs and the last states. It is one direction of
// one layer, with ONNX's order of gates. The cell is "rnn", "lstm", "gru", or "gru_linear_before_reset". The
// activations are a letter each: s for sigmoid, t for tanh and r for relu.
void add_recurrence(compiler::OpTable& table);

// npu::suppress_boxes(boxes, scores, overlap, least score or None, most boxes or None): non-maximum suppression in each
// of G groups, of [G, N, 4] corners (x1, y1, x2, y2) with [G, N] scores. It gives each group's boxes by falling score,
// as [G, N] positions, and whether each of those is kept. A box goes if its intersection over union with a better one
// that is kept is above `overlap`, or if its score is not above the least.
void add_suppression(compiler::OpTable& table);

// npu::resize(input, axis, length, scale or None, mode, coordinates, rounding, cubic coefficient, excludes_outside,
// antialias, crop start, crop end, extrapolation): ONNX's Resize along one axis, with its names for the settings.
void add_resize(compiler::OpTable& table);

}  // namespace npu::model
