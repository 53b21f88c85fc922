// Attention, a few queries at a time. Only their scores exist, so memory is linear in the length.
#include <algorithm>
#include <cmath>

#include "device_model/engines/host/panels.h"
#include "device_model/engines/host/prefetch.h"
#include "device_model/engines/host/scratch.h"
#include "device_model/engines/matrix/attention_scores.h"

namespace npu {
namespace {

using isa::kPanelColumns;
using simd::kStripRows;

// Strips are taken together while their scores stay in L1.
constexpr int64_t kCachedScores = 4 << 10;

class Attender {
 public:
  explicit Attender(const isa::Attention& attention)
      : attention_(attention),
        scores_(attention),
        queries_(attention.query.sizes[2]),
        keys_(attention.key.sizes[2]),
        value_depth_(attention.value.sizes[3]),
        pairs_(attention.key.dtype == DType::kBf16 && queries_ >= kStripRows ? trusted_pair_kernels() : nullptr) {}

  void operator()(const EngineContext& context) const {
    static std::atomic<uint64_t> run_count = 0;
    const uint64_t run = ++run_count;
    const int64_t strips = ceil_div(queries_, kStripRows);
    const int64_t count = heads_ * strips;
    const int64_t grain = (128 << 10) / (kStripRows * keys_ * (attention_.key.sizes[3] + value_depth_));
    context.pool.run_ranges(count, grain, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end;) {
        const int64_t head = quotient(index, strips);
        const int64_t row = (index - head * strips) * kStripRows;
        const Panels panels = packed(context, run, quotient(head, heads_per_key_));
        const bool is_prepared = panels.keys.halves == nullptr || panels.keys.halves->is_prepared();
        const int64_t whole = std::min({is_prepared ? most_strips_ : 1, end - index, (queries_ - row) / kStripRows});
        attend(context, panels, head, row, static_cast<int>(whole > 0 ? whole * kStripRows : queries_ - row));
        index += std::max<int64_t>(whole, 1);
      }
    });
  }

 private:
  struct Panels {
    KeyPanels keys;
    const float* values;
  };

  // A thread's consecutive strips mostly share a head, so it keeps the last one packed.
  Panels packed(const EngineContext& context, uint64_t run, int64_t head) const {
    thread_local Scratch scratch;
    thread_local std::pair<uint64_t, int64_t> held;
    thread_local std::optional<HalfPanels::Block> halves;
    const int64_t key_floats = packed_head_floats(attention_.key, true);
    auto* keys = scratch.get<float>(key_floats + packed_head_floats(attention_.value, false));
    float* values = keys + key_floats;
    if (held != std::pair(run, head)) {
      halves.reset();
      if (pairs_ == nullptr) {
        pack_head(context, attention_.key, head, true, keys);
      } else {
        Tile matrix = rows_of_head(context, attention_.key, head, 0);
        std::swap(matrix.row_stride, matrix.column_stride);
        const int64_t depth = attention_.key.sizes[3];
        pack_half_panels(matrix, depth, keys_, reinterpret_cast<uint16_t*>(keys), depth * kPanelColumns);
        halves.emplace(halves_, 0, pairs_);
      }
      pack_head(context, attention_.value, head, false, values);
      held = {run, head};
    }
    return {{keys, halves ? &*halves : nullptr}, values};
  }

  // Another core often holds what is read next. The next head's keys and values are fetched as far as this head's
  // queries go.
  void fetch_ahead(const EngineContext& context, int64_t head, int64_t row, int rows) const {
    const auto rows_of = [&](const isa::Operand& operand, int64_t matrix, int64_t first) {
      const Tile tile = rows_of_head(context, operand, matrix, first);
      return tile.column_stride == 1 ? ByteRows::of(tile, size_bytes(operand.dtype)) : ByteRows{};
    };
    const int64_t depth = attention_.key.sizes[3];
    const bool is_last = row + rows == queries_;
    if (is_last && head + 1 == heads_) return;
    const int64_t next_row = is_last ? 0 : row + rows;
    rows_of(attention_.query, head + is_last, next_row)
        .fetch(std::min(most_strips_ * kStripRows, queries_ - next_row), depth);
    const int64_t next = quotient(head + 1, heads_per_key_);
    if (next * heads_per_key_ != head + 1 || head + 1 == heads_ || row >= keys_) return;
    rows_of(attention_.key, next, row).fetch(std::min<int64_t>(rows, keys_ - row), depth);
    rows_of(attention_.value, next, row).fetch(std::min<int64_t>(rows, keys_ - row), value_depth_);
  }

  void attend(const EngineContext& context, const Panels& panels, int64_t head, int64_t row, int rows) const {
    thread_local Scratch scratch;
    const int64_t factor_stride = round_up(value_depth_, kPanelColumns);
    const Tile weights = tile_of(scratch.get<float>((scores_.stride() * 2 + factor_stride) * rows), scores_.stride());
    const Tile spare = tile_of(weights.row<float>(rows), scores_.stride());
    if (queries_ > kStripRows) fetch_ahead(context, head, row, rows);
    const auto inverses = scores_.weigh(context, panels.keys, head, row, rows, weights, spare);
    float* const factors = spare.row<float>(rows);
    for (int next = 0; next < rows; ++next) std::fill_n(factors + next * factor_stride, factor_stride, inverses[next]);
    const simd::OutputStep divide{VectorOp::kMul, factors, factor_stride};
    const Tile out = rows_of_head(context, attention_.out, head, row);
    scores_.multiply(weights,
                     {.rows = rows,
                      .columns = value_depth_,
                      .depth = scores_.visible(row + rows),
                      .panels = panels.values,
                      .panel_stride = keys_ * kPanelColumns,
                      .steps = {&divide, 1},
                      .destination = ByteRows::of(out, sizeof(float))},
                     out);
  }

  isa::Attention attention_;
  AttentionScores scores_;
  int64_t heads_ = attention_.query.sizes[0] * attention_.query.sizes[1];  // Of the whole batch.
  int64_t heads_per_key_ = attention_.query.sizes[1] / attention_.key.sizes[1];
  int64_t queries_;
  int64_t keys_;
  int64_t value_depth_;
  // A causal strip reads only the values that it sees.
  int64_t most_strips_ =
      attention_.causal
          ? 1
          : std::clamp<int64_t>(kCachedScores / scores_.stride(), kStripRows, AttentionScores::kMostRows) / kStripRows;
  const simd::PairKernels* pairs_;  // For the scores. The weights of the values are no bfloat16.
  HalfPanels halves_{DType::kBf16};
};

// How many keys reach to the last whose element of `mask` is not `hidden` for some query. It is at least one.
template <class Element>
int64_t keys_shown(const EngineContext& context, const isa::Operand& mask, Element hidden) {
  Dims rows(mask.sizes.begin(), mask.sizes.end() - 1);
  for (size_t axis = 0; axis < rows.size(); ++axis) rows[axis] = mask.strides[axis] == 0 ? 1 : rows[axis];
  const int64_t step = mask.strides.back();
  int64_t shown = 1;
  for (int64_t row = element_count(rows); row-- > 0 && shown < mask.sizes.back();) {
    const Element* const elements = context.start<Element>(mask) + offset_of(row, rows, mask.strides);
    int64_t end = mask.sizes.back();
    while (end > shown && elements[(end - 1) * step] == hidden) --end;
    shown = end;
  }
  return shown;
}

isa::Attention with_first_keys(isa::Attention attention, int64_t count) {
  attention.key.sizes[2] = attention.value.sizes[2] = count;
  if (attention.keep) attention.keep->sizes[3] = count;
  if (attention.bias) attention.bias->sizes[3] = count;
  return attention;
}

}  // namespace

// A cache of a fixed size has more keys than there are queries, and its mask hides those that are not yet written.
Routine prepare_routine(const isa::Attention& instruction) {
  const int64_t keys = instruction.key.sizes[2];
  const bool hides_by_keep = instruction.keep && !instruction.bias && instruction.hidden_score == -INFINITY;
  if (keys <= instruction.query.sizes[2] || !(hides_by_keep || (instruction.bias && !instruction.keep))) {
    return Attender(instruction);
  }
  return [=, whole = Attender(instruction)](const EngineContext& context) {
    const int64_t shown = instruction.keep   ? keys_shown<uint8_t>(context, *instruction.keep, 0)
                          : instruction.bias ? keys_shown<float>(context, *instruction.bias, -INFINITY)
                                             : keys;
    shown == keys ? whole(context) : Attender(with_first_keys(instruction, shown))(context);
  };
}

}  // namespace npu
