#include "device_model/engines/matrix/attention_scores.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "device_model/engines/host/panels.h"
#include "device_model/engines/host/vector_routines.h"

namespace npu {

using isa::kPanelColumns;
using simd::kStripRows;

Tile rows_of_head(const EngineContext& context, const isa::Operand& operand, int64_t head, int64_t row) {
  Tile matrix = matrix_of(operand, context.start(operand), head);
  matrix.data += row * matrix.row_stride * size_bytes(operand.dtype);
  return matrix;
}

int64_t packed_head_floats(const isa::Operand& operand, bool transposes) {
  return operand.sizes[transposes ? 3 : 2] * round_up(operand.sizes[transposes ? 2 : 3], kPanelColumns);
}

void pack_head(const EngineContext& context, const isa::Operand& operand, int64_t head, bool transposes,
               float* panels) {
  Tile matrix = matrix_of(operand, context.start(operand), head);
  if (transposes) std::swap(matrix.row_stride, matrix.column_stride);
  const int64_t depth = operand.sizes[transposes ? 3 : 2];
  pack_panels(matrix, operand.dtype, depth, operand.sizes[transposes ? 2 : 3], panels, depth * kPanelColumns);
}

AttentionScores::AttentionScores(const isa::Attention& attention)
    : attention_(attention),
      keys_(attention.key.sizes[2]),
      scales_(stride(), attention.scale),
      adds_bias_early_(attention.bias && !attention.keep && (attention.bias->strides.back() == 1 || keys_ == 1)),
      add_(find_routine(VectorOp::kAdd, DType::kF32)),
      select_(find_routine(VectorOp::kSelect, DType::kF32)) {}

void AttentionScores::multiply(const Tile& left, simd::Strip strip, const Tile& out, HalfPanels::Block* halves) const {
  if (strip.rows > kStripRows) strip.repeats = std::exchange(strip.rows, kStripRows) / kStripRows;
  std::array<const float*, kStripRows> rows{};
  for (int next = 0; next < strip.rows; ++next) rows[next] = left.row<float>(next);
  strip.left = rows.data();
  strip.left_row_step = left.row_stride;
  std::array<int, kMostRows / kStripRows> left_bounds;
  left_bounds.fill(simd::kUnknownBound);
  strip.left_bounds = left_bounds.data();
  strip.partial = strip.out = out.row<float>(0);
  strip.partial_stride = strip.out_stride = out.row_stride;
  halves != nullptr ? halves->multiply(strip) : multiply_(strip);
}

void AttentionScores::adjust(const EngineContext& context, const Tile& scores, const Tile& spare, int64_t head,
                             int64_t row, int rows) const {
  const int64_t columns = visible(row + rows);
  const auto along_rows = [&](const isa::Operand& operand) {
    const Tile tile = rows_of_head(context, operand, head, row);
    if (tile.column_stride <= 1) return tile;
    copy_tile(tile, spare, rows, columns, size_bytes(operand.dtype));
    return spare;
  };
  if (attention_.keep) {
    const Tile hidden = tile_of(&attention_.hidden_score, 0, 0);
    select_(std::array{along_rows(*attention_.keep), scores, hidden}.data(), scores, rows, columns);
  }
  if (attention_.bias && !adds_bias_early_) {
    add_(std::array{scores, along_rows(*attention_.bias)}.data(), scores, rows, columns);
  }
}

std::array<float, AttentionScores::kMostRows> AttentionScores::weigh(const EngineContext& context,
                                                                     const KeyPanels& keys, int64_t head, int64_t row,
                                                                     int rows, const Tile& weights,
                                                                     const Tile& spare) const {
  const int64_t padded = round_up(visible(row + rows), kPanelColumns);
  const int64_t depth = attention_.key.sizes[3];
  const Tile bias = adds_bias_early_ ? rows_of_head(context, *attention_.bias, head, row) : Tile{};
  const std::array<simd::OutputStep, 2> steps{
      {{VectorOp::kMul, scales_.data(), 0}, {VectorOp::kAdd, bias.row<float>(0), bias.row_stride}}};
  // A block's first strip prepares the keys for the others, which may see more of them.
  const int64_t columns = keys.halves != nullptr && !keys.halves->is_prepared() ? keys_ : visible(row + rows);
  multiply(rows_of_head(context, attention_.query, head, row),
           {.rows = rows,
            .columns = adds_bias_early_ ? columns : round_up(columns, kPanelColumns),
            .depth = depth,
            .panels = keys.panels,
            .panel_stride = depth * kPanelColumns,
            .steps = std::span(steps).first(adds_bias_early_ ? 2 : 1)},
           weights, keys.halves);
  adjust(context, weights, spare, head, row, rows);
  for (int next = 0; next < rows && visible(row + next + 1) < padded; ++next) {
    std::fill(weights.row<float>(next) + visible(row + next + 1), weights.row<float>(next) + padded, -INFINITY);
  }
  std::array<float, kMostRows> inverses{};
  exponentiate_(weights.row<float>(0), weights.row_stride, rows, padded, inverses.data());
  for (float& total : std::span(inverses).first(rows))
    total = total == 0 && attention_.zero_hidden_rows ? 0 : 1 / total;
  return inverses;
}

}  // namespace npu
