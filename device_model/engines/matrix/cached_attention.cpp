// Attention to a partly filled cache. The rows of a key head are the queries of all the heads that share it.
#include <algorithm>

#include "device_model/engines/engine.h"
#include "device_model/engines/host/scratch.h"
#include "device_model/engines/host/simd/cache_kernels.h"
#include "device_model/engines/matrix/checked_indices.h"

namespace npu {
namespace {

using simd::kSpanKeys, simd::kSpanRows, simd::SoftmaxState;

// A task's rows take turns with a span of keys while that is in the host's cache.
constexpr int64_t kBandRows = 8 * kSpanRows;
// Less work than this many multiply-adds is not worth sharing.
constexpr int64_t kLeastSharedWork = 24 << 10;

class CacheAttender {
 public:
  explicit CacheAttender(const isa::CachedAttention& attention)
      : attention_(attention),
        routines_(simd::cache_routines(attention.keys.dtype)),
        key_heads_(attention.keys.sizes[0]),
        sharers_(attention.query.sizes[1] / key_heads_),
        rows_(attention.query.sizes[0] * sharers_),
        width_(attention.values.sizes[2]),
        state_floats_(SoftmaxState::kFloats + width_) {}

  void operator()(const EngineContext& context) const {
    const std::vector<int64_t> positions = checked_indices(context, attention_.positions, attention_.values.sizes[1]);
    if (rows_ <= kBandRows) return share_spans({context, positions});
    const int64_t bands = ceil_div(rows_, kBandRows);
    // Later bands see more keys. They go first, which leaves short tasks for the threads to even out with.
    context.pool.run(bands * key_heads_, [&](int64_t task) {
      const int64_t first_row = (bands - 1 - task % bands) * kBandRows;
      attend_in_order({context, positions}, {task / bands, first_row, std::min(first_row + kBandRows, rows_)});
    });
  }

 private:
  struct Launch {
    const EngineContext& context;
    std::span<const int64_t> positions;
  };
  struct Band {
    int64_t key_head;
    int64_t first_row;
    int64_t end_row;
  };

  int64_t first_key(int64_t position) const {
    return attention_.reach == 0 ? 0 : std::max<int64_t>(position + 1 - attention_.reach, 0);
  }

  // The first span that a row of the band sees, and the one after the last.
  std::pair<int64_t, int64_t> spans_of(const Launch& launch, const Band& band) const {
    const int64_t first = band.first_row / sharers_;
    const auto [least, most] =
        std::ranges::minmax(launch.positions.subspan(first, (band.end_row - 1) / sharers_ + 1 - first));
    return {first_key(least) / kSpanKeys, most / kSpanKeys + 1};
  }

  float* row_of(const Launch& launch, const isa::Operand& operand, int64_t key_head, int64_t row) const {
    const int64_t query = quotient(row, sharers_);
    const int64_t head = key_head * sharers_ + row - query * sharers_;
    return launch.context.start<float>(operand) + query * operand.strides[0] + head * operand.strides[1];
  }

  // Writes the band's states for one span.
  void attend(const Launch& launch, const Band& band, int64_t span_index, float* states) const {
    const isa::CachedAttention& it = attention_;
    const int64_t key = span_index * kSpanKeys;
    const int64_t padded_keys = it.keys.sizes[1] * isa::kPanelColumns;
    const int64_t element_bytes = size_bytes(it.keys.dtype);
    simd::KeySpan span{.depth = it.query.sizes[2], .width = width_, .scale = it.scale, .cap = it.cap};
    span.keys = launch.context.start(it.keys) + (band.key_head * padded_keys + key) * span.depth * element_bytes;
    span.values = launch.context.start(it.values) + (band.key_head * it.values.sizes[1] + key) * width_ * element_bytes;
    if (it.key_scales && it.value_scales) {
      span.key_scales = launch.context.start<float>(*it.key_scales) + band.key_head * padded_keys + key;
      span.value_scales = launch.context.start<float>(*it.value_scales) + band.key_head * padded_keys + key;
    }
    for (int64_t row = band.first_row; row < band.end_row; row += kSpanRows, states += kSpanRows * state_floats_) {
      span.rows = static_cast<int>(std::min<int64_t>(kSpanRows, band.end_row - row));
      span.prefetches = row == band.first_row;
      bool sees_any = false;
      for (int next = 0; next < span.rows; ++next) {
        const int64_t position = launch.positions[quotient(row + next, sharers_)];
        const auto begin = static_cast<int>(std::clamp<int64_t>(first_key(position) - key, 0, kSpanKeys));
        const auto end = static_cast<int>(std::clamp<int64_t>(position + 1 - key, 0, kSpanKeys));
        span.queries[next] = row_of(launch, it.query, band.key_head, row + next);
        span.begins[next] = begin < end ? begin : kSpanKeys;
        span.ends[next] = begin < end ? end : 0;
        sees_any |= begin < end;
      }
      sees_any ? routines_.attend(span, states) : clear(states, span.rows);
    }
  }

  void clear(float* states, int64_t rows) const { std::fill_n(states, rows * state_floats_, 0.0F); }

  void join(float* states, const float* later, int64_t rows) const {
    for (int64_t row = 0; row < rows; ++row) {
      routines_.join(states + row * state_floats_, later + row * state_floats_, width_);
    }
  }

  void finish(const Launch& launch, const Band& band, const float* state) const {
    for (int64_t row = band.first_row; row < band.end_row; ++row, state += state_floats_) {
      const float inverse = 1 / reinterpret_cast<const SoftmaxState*>(state)->total;
      const float* const sums = state + SoftmaxState::kFloats;
      std::transform(sums, sums + attention_.out.sizes[2], row_of(launch, attention_.out, band.key_head, row),
                     [&](float sum) { return sum * inverse; });
    }
  }

  void attend_in_order(const Launch& launch, const Band& band) const {
    thread_local Scratch scratch;
    auto* const states = scratch.get<float>(2 * kBandRows * state_floats_);
    float* const later = states + kBandRows * state_floats_;
    const auto [first, end] = spans_of(launch, band);
    attend(launch, band, first, states);
    for (int64_t span = first + 1; span < end; ++span) {
      attend(launch, band, span, later);
      join(states, later, band.end_row - band.first_row);
    }
    finish(launch, band, states);
  }

  // A few queries have too few key heads to share evenly, so each span is a task.
  void share_spans(const Launch& launch) const {
    thread_local Scratch scratch;
    const std::pair<int64_t, int64_t> seen = spans_of(launch, {0, 0, rows_});
    const int64_t spans = seen.second - seen.first;
    const int64_t task_floats = rows_ * state_floats_;
    auto* const states = scratch.get<float>(key_heads_ * spans * task_floats);
    const auto run = [&](int64_t task) {
      attend(launch, {task / spans, 0, rows_}, seen.first + task % spans, states + task * task_floats);
    };
    if (key_heads_ * rows_ * width_ * launch.positions.back() < kLeastSharedWork) {
      for (int64_t task = 0; task < key_heads_ * spans; ++task) run(task);
    } else {
      launch.context.pool.run(key_heads_ * spans, run);
    }
    for (int64_t key_head = 0; key_head < key_heads_; ++key_head) {
      float* const first = states + key_head * spans * task_floats;
      for (int64_t span = 1; span < spans; ++span) join(first, first + span * task_floats, rows_);
      finish(launch, {key_head, 0, rows_}, first);
    }
  }

  isa::CachedAttention attention_;
  simd::CacheRoutines routines_;
  int64_t key_heads_;
  int64_t sharers_;
  int64_t rows_;
  int64_t width_;
  int64_t state_floats_;
};

}  // namespace

Routine prepare_routine(const isa::CachedAttention& instruction) { return CacheAttender(instruction); }

}  // namespace npu
