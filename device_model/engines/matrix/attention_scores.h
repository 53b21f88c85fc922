// What attention and its gradient both do: the softmax of a strip of queries' scores.
#pragma once

#include <array>

#include "device_model/engines/engine.h"
#include "device_model/engines/matrix/product/half_panels.h"

namespace npu {

// One head's matrix of `operand`, from `row` on.
Tile rows_of_head(const EngineContext& context, const isa::Operand& operand, int64_t head, int64_t row);

// One head's matrix as f32 panels with no spare rows, to multiply by it or by its transpose.
int64_t packed_head_floats(const isa::Operand& operand, bool transposes);
void pack_head(const EngineContext& context, const isa::Operand& operand, int64_t head, bool transposes, float* panels);

// One head's keys, transposed, as panels with no spare rows. They are f32, unless there is a block to multiply them.
struct KeyPanels {
  const void* panels;
  HalfPanels::Block* halves = nullptr;
};

class AttentionScores {
 public:
  // Its routines take one strip of rows, or several whole ones.
  static constexpr int kMostRows = 6 * simd::kStripRows;

  // The instruction's `value` and `out` are not used.
  explicit AttentionScores(const isa::Attention& attention);

  // The floats from one row of scores to the next.
  int64_t stride() const { return round_up(keys_, isa::kPanelColumns); }
  // How many keys the queries before `end_row` see.
  int64_t visible(int64_t end_row) const { return attention_.causal ? std::min(keys_, end_row) : keys_; }

  // Writes exp(score - greatest) for the keys that the rows see, and zeros to the end of their last panel. Returns
  // the factor that makes each row sum to 1. `spare` has as much room as `weights`.
  std::array<float, kMostRows> weigh(const EngineContext& context, const KeyPanels& keys, int64_t head, int64_t row,
                                     int rows, const Tile& weights, const Tile& spare) const;

  // Completes `strip` with the rows of `left` and of `out`, and runs it.
  void multiply(const Tile& left, simd::Strip strip, const Tile& out, HalfPanels::Block* halves = nullptr) const;

 private:
  void adjust(const EngineContext& context, const Tile& scores, const Tile& spare, int64_t head, int64_t row,
              int rows) const;

  isa::Attention attention_;
  int64_t keys_;
  std::vector<float> scales_;
  bool adds_bias_early_;  // While the scores are in registers.
  simd::MultiplyStrip multiply_ = simd::multiply_strip();
  simd::Exponentiate exponentiate_ = simd::exponentiate();
  TileRoutine add_;
  TileRoutine select_;
};

}  // namespace npu
