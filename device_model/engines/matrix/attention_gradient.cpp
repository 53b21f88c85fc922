// Attention's gradients, a block of queries at a time. Each strip of the block works out its softmax again, and its
// queries' gradients. Then each span of keys adds the block to its sums, which are held transposed so that the scores
// need not be.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "device_model/engines/host/panels.h"
#include "device_model/engines/host/scratch.h"
#include "device_model/engines/host/vector_routines.h"
#include "device_model/engines/matrix/attention_scores.h"

namespace npu {
namespace {

using isa::kPanelColumns;
using simd::kStripRows;

constexpr int64_t kBlockQueries = 8 * kStripRows;
constexpr int64_t kSummedKeys = 4 * kPanelColumns;
// The scores of a block that are worth sharing between threads.
constexpr int64_t kMinSharedScores = 8 << 10;

class AttentionGradient {
 public:
  explicit AttentionGradient(const isa::AttentionGradient& fields)
      : fields_(fields),
        scores_({.query = fields.query,
                 .key = fields.key,
                 .keep = fields.keep,
                 .bias = fields.bias,
                 .scale = fields.scale,
                 .hidden_score = -INFINITY,
                 .causal = fields.causal,
                 .zero_hidden_rows = true}),
        queries_(fields.query.sizes[2]),
        keys_(fields.key.sizes[2]),
        key_depth_(fields.key.sizes[3]),
        value_depth_(fields.value.sizes[3]),
        of_query_(part_of_out(fields.query, 0)),
        of_key_(part_of_out(fields.key, element_count(fields.query.sizes))),
        of_value_(part_of_out(fields.value, element_count(fields.query.sizes) + element_count(fields.key.sizes))) {}

  void operator()(const EngineContext& context) const {
    const int64_t heads = fields_.key.sizes[0] * fields_.key.sizes[1];
    // Each thread has key heads of its own. Those that are left over are shared, a step at a time.
    const bool can_share = std::min(queries_, kBlockQueries) * keys_ >= kMinSharedScores;
    const int64_t apart = can_share ? heads - heads % context.pool.threads() : heads;
    context.pool.run(apart, [&](int64_t head) {
      differentiate(context, head, [](int64_t count, const auto& task) {
        for (int64_t index = 0; index < count; ++index) task(index);
      });
    });
    for (int64_t head = apart; head < heads; ++head) {
      differentiate(context, head, [&](int64_t count, const auto& task) { context.pool.run(count, task); });
    }
  }

 private:
  // One key head's working memory.
  struct Memory {
    float* keys_across;  // These three are panels.
    float* values_across;
    float* keys_down;
    float* sums;  // For each span, a row for each element of a key, and then of a value.
    // These have the block's queries for rows.
    Tile weights;
    Tile slopes;  // The scores' gradient.
    // This has them for columns, and the same rows as `sums`.
    Tile factors;
  };

  struct Block {
    int64_t head;
    int64_t row;
    int64_t rows;
  };

  isa::Operand part_of_out(const isa::Operand& like, int64_t start) const {
    const Dims& sizes = like.sizes;
    const Dims strides{sizes[1] * sizes[2] * sizes[3], sizes[3], sizes[1] * sizes[3], 1};
    return {fields_.out.buffer, DType::kF32, fields_.out.offset + start, sizes, strides};
  }

  int64_t span_floats() const { return (key_depth_ + value_depth_) * kSummedKeys; }

  Memory allocate() const {
    thread_local Scratch scratch;
    // An odd number of cache lines keeps the rows from sharing cache sets.
    const int64_t stride = scores_.stride() | kPanelColumns;
    const std::array floats{packed_head_floats(fields_.key, true),
                            packed_head_floats(fields_.value, true),
                            packed_head_floats(fields_.key, false),
                            ceil_div(keys_, kSummedKeys) * span_floats(),
                            kBlockQueries * stride,
                            kBlockQueries * stride,
                            (key_depth_ + value_depth_) * kBlockQueries};
    auto* next = scratch.get<float>(std::reduce(floats.begin(), floats.end()));
    const auto take = [&](size_t index) { return std::exchange(next, next + floats[index]); };
    return {take(0),
            take(1),
            take(2),
            take(3),
            tile_of(take(4), stride),
            tile_of(take(5), stride),
            tile_of(take(6), kBlockQueries)};
  }

  // `run(count, task)` calls the task for each index, in any order.
  template <class Run>
  void differentiate(const EngineContext& context, int64_t key_head, const Run& run) const {
    const Memory memory = allocate();
    const int64_t spans = ceil_div(keys_, kSummedKeys);
    pack_head(context, fields_.key, key_head, true, memory.keys_across);
    pack_head(context, fields_.value, key_head, true, memory.values_across);
    pack_head(context, fields_.key, key_head, false, memory.keys_down);
    std::fill_n(memory.sums, spans * span_floats(), 0.0F);
    const int64_t heads_per_key = fields_.query.sizes[1] / fields_.key.sizes[1];
    for (int64_t head = key_head * heads_per_key; head < (key_head + 1) * heads_per_key; ++head) {
      for (int64_t row = 0; row < queries_; row += kBlockQueries) {
        const Block block{head, row, std::min(kBlockQueries, queries_ - row)};
        run(ceil_div(block.rows, kStripRows), [&](int64_t strip) { run_strip(context, memory, block, strip); });
        transpose_factors(context, memory, block);
        run(ceil_div(scores_.visible(row + block.rows), kSummedKeys),
            [&](int64_t span) { add_span(memory, block, span); });
      }
    }
    run(spans, [&](int64_t span) {
      const float* sums = memory.sums + span * span_floats();
      for (const isa::Operand* out : {&of_key_, &of_value_}) {
        copy_tile(tile_of(sums, 1, kSummedKeys), rows_of_head(context, *out, key_head, span * kSummedKeys),
                  std::min(kSummedKeys, keys_ - span * kSummedKeys), out->sizes[3], sizeof(float));
        sums += out->sizes[3] * kSummedKeys;
      }
    });
  }

  void run_strip(const EngineContext& context, const Memory& memory, const Block& block, int64_t strip) const {
    const int64_t first = strip * kStripRows;
    const int64_t row = block.row + first;
    const auto rows = static_cast<int>(std::min<int64_t>(kStripRows, block.rows - first));
    const int64_t visible = scores_.visible(row + rows);
    const int64_t padded = round_up(visible, kPanelColumns);
    const int64_t block_padded = round_up(scores_.visible(block.row + block.rows), kPanelColumns);
    const Tile weights = tile_of(memory.weights.row<float>(first), memory.weights.row_stride);
    const Tile slopes = tile_of(memory.slopes.row<float>(first), memory.slopes.row_stride);
    const auto inverses = scores_.weigh(context, {memory.keys_across}, block.head, row, rows, weights, slopes);
    scores_.multiply(rows_of_head(context, fields_.gradient, block.head, row),
                     {.rows = rows,
                      .columns = padded,
                      .depth = value_depth_,
                      .panels = memory.values_across,
                      .panel_stride = value_depth_ * kPanelColumns},
                     slopes);
    for (int next = 0; next < rows; ++next) {
      std::fill(weights.row<float>(next) + padded, weights.row<float>(next) + block_padded, 0.0F);
      std::fill(slopes.row<float>(next) + scores_.visible(row + next + 1), slopes.row<float>(next) + block_padded,
                0.0F);
      through_softmax_(weights.row<float>(next), slopes.row<float>(next), padded, inverses[next], fields_.scale);
    }
    scores_.multiply(slopes,
                     {.rows = rows,
                      .columns = key_depth_,
                      .depth = visible,
                      .panels = memory.keys_down,
                      .panel_stride = keys_ * kPanelColumns},
                     rows_of_head(context, of_query_, block.head, row));
  }

  void transpose_factors(const EngineContext& context, const Memory& memory, const Block& block) const {
    const float* to = memory.factors.row<float>(0);
    for (const isa::Operand* source : {&fields_.query, &fields_.gradient}) {
      copy_tile(rows_of_head(context, *source, block.head, block.row), tile_of(to, 1, kBlockQueries), block.rows,
                source->sizes[3], sizeof(float));
      to += source->sizes[3] * kBlockQueries;
    }
  }

  void add_span(const Memory& memory, const Block& block, int64_t span) const {
    const int64_t key = span * kSummedKeys;
    const int64_t columns =
        std::min(kSummedKeys, round_up(scores_.visible(block.row + block.rows), kPanelColumns) - key);
    alignas(64) std::array<float, kBlockQueries * kSummedKeys> panels;
    const Tile sums = tile_of(memory.sums + span * span_floats(), kSummedKeys);
    const auto add = [&](const Tile& right, int64_t first, int64_t end) {
      pack_panels(tile_of(right.row<float>(0) + key, right.row_stride), DType::kF32, block.rows, columns, panels.data(),
                  block.rows * kPanelColumns);
      for (int64_t row = first; row < end; row += kStripRows) {
        scores_.multiply(tile_of(memory.factors.row<float>(row), kBlockQueries),
                         {.rows = static_cast<int>(std::min<int64_t>(kStripRows, end - row)),
                          .columns = columns,
                          .depth = block.rows,
                          .panels = panels.data(),
                          .panel_stride = block.rows * kPanelColumns,
                          .resume = true},
                         tile_of(sums.row<float>(row), kSummedKeys));
      }
    };
    add(memory.slopes, 0, key_depth_);
    add(memory.weights, key_depth_, key_depth_ + value_depth_);
  }

  isa::AttentionGradient fields_;
  AttentionScores scores_;
  int64_t queries_;
  int64_t keys_;
  int64_t key_depth_;
  int64_t value_depth_;
  isa::Operand of_query_;
  isa::Operand of_key_;
  isa::Operand of_value_;
  simd::ThroughSoftmax through_softmax_ = simd::through_softmax();
};

}  // namespace

Routine prepare_routine(const isa::AttentionGradient& instruction) { return AttentionGradient(instruction); }

}  // namespace npu
