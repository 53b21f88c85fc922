#include "device_model/engines/matrix/product/skipping_product.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "device_model/engines/host/panels.h"
#include "device_model/engines/host/scratch.h"

namespace npu {
namespace {

using isa::kPanelColumns;
using simd::kStretchDepth;
using simd::kStripRows;
using simd::Stretch;

// The kernel looks this far past a band's last stretch.
constexpr int64_t kSpareStretches = 2;
// The epilogue takes this many rows at a time, while their sums are in L1.
constexpr int64_t kFinishedRows = 8 * kStripRows;
constexpr int kSamples = 16;

std::atomic<uint64_t> skipping_runs = 0;

bool are_finite(const float* values, int64_t count) {
  int others = 0;
  for (int64_t index = 0; index < count; ++index) others += std::isfinite(values[index]) ? 0 : 1;
  return others == 0;
}

}  // namespace

template <class Rows>
bool SkippingProduct<Rows>::suits(const ProductParts<Rows>& parts) {
  return !parts.is_depthwise && simd::skipping_kernels() != nullptr && repays_skipping(parts.shape);
}

template <class Rows>
SkippingProduct<Rows>::SkippingProduct(const ProductParts<Rows>& parts) : parts_(parts) {
  for (int64_t tap = 0; tap < parts.shape.taps; ++tap) {
    overlaps_.push_back(parts.left.overlap(tap));
    for (int64_t channel = 0; channel < parts.shape.channels; channel += kStretchDepth) {
      blocks_.push_back({tap, 1, channel, std::min(kStretchDepth, parts.shape.channels - channel)});
    }
  }
}

template <class Rows>
float SkippingProduct<Rows>::density(const EngineContext& context) const {
  const ProductShape& shape = parts_.shape;
  int64_t taken = 0;
  int64_t seen = 0;
  for (int sample = 0; sample < kSamples; ++sample) {
    // Fractions of irrational steps, from the middle on, fall in no pattern of the matrix.
    const auto pick = [&](int64_t count, uint16_t step) {
      return (count * static_cast<uint16_t>(0x8000 + sample * step)) >> 16;
    };
    const DepthBlock& block = blocks_[pick(std::ssize(blocks_), 27'146)];
    std::array<const float*, kStripRows> table;
    simd::Strip strip{.rows = 1};
    parts_.left.point(parts_.left.start(context, pick(shape.batches, 47'975)), pick(shape.rows, 40'503), block,
                      table.data(), strip);
    Stretch stretch{table[0], 0};
    kernels_.mark(&stretch, 1, block.channels);
    taken += std::popcount(stretch.taken);
    seen += block.channels;
    // Most matrices have no zeros at all.
    if (taken == seen && seen >= kStretchDepth) break;
  }
  return static_cast<float>(taken) / static_cast<float>(seen);
}

template <class Rows>
void SkippingProduct<Rows>::run(const EngineContext& context, TaskClock& clock) const {
  const ProductShape& shape = parts_.shape;
  const auto [bands, tiles] = choose_skipping_blocking(shape, kernels_.most_panels, context.pool.threads());
  const int64_t panels = ceil_div(shape.columns, kPanelColumns);
  const uint64_t number = ++skipping_runs;
  context.pool.run(shape.batches * bands * tiles, [&, bands = bands, tiles = tiles](int64_t index) {
    const TaskClock::Lap lap(clock);
    thread_local Scratch scratch;
    thread_local std::pair<uint64_t, int64_t> held;
    const int64_t line = quotient(index, tiles);
    const int64_t batch = quotient(line, bands);
    const int64_t first_row = quotient(shape.rows * (line - batch * bands), bands);
    const int64_t rows = quotient(shape.rows * (line - batch * bands + 1), bands) - first_row;
    const Band band{batch, first_row, rows, scratch.get<Stretch>(std::ssize(blocks_) * rows + kSpareStretches)};
    if (std::exchange(held, {number, line}) != std::pair(number, line)) find_stretches(context, band);

    const int64_t tile = index - line * tiles;
    const int64_t first = quotient(panels * tile, tiles) * kPanelColumns;
    const int64_t end = std::min(quotient(panels * (tile + 1), tiles) * kPanelColumns, shape.columns);
    const int64_t doubted = multiply(context, band, 0, {first, end - first}, end < shape.columns ? end : 0, true);
    if (doubted == rows) return;
    for (size_t block = 0; block < blocks_.size(); ++block) {
      for (Stretch& stretch : std::span(band.stretches + block * rows, rows)) {
        stretch.taken = simd::every_step(blocks_[block].channels);
      }
    }
    multiply(context, band, doubted, {first, end - first}, first, false);
  });
}

template <class Rows>
void SkippingProduct<Rows>::find_stretches(const EngineContext& context, const Band& band) const {
  const float* const start = parts_.left.start(context, band.batch);
  thread_local Scratch scratch;
  const int64_t taps = parts_.shape.taps;
  const int64_t tap_stride = std::ssize(blocks_) / taps * band.rows;
  auto* const table = scratch.get<const float*>(taps * kStripRows);
  // A strip at a time, so that each row is read from its start to its end.
  for (int64_t row = 0; row < band.rows; row += kStripRows) {
    simd::Strip strip{.rows = static_cast<int>(std::min<int64_t>(kStripRows, band.rows - row))};
    Stretch* first = band.stretches + row;
    for (int64_t channel = 0; channel < parts_.shape.channels; channel += kStretchDepth, first += band.rows) {
      // A pointer into the padding serves only so many channels. Asking for none keeps the taps apart.
      const int64_t skipped = channel % WindowRows::kMaxChannels;
      if (skipped == 0) parts_.left.point(start, band.first_row + row, {0, taps, channel, 0}, table, strip);
      const int64_t depth = std::min(kStretchDepth, parts_.shape.channels - channel);
      // Backwards, since a tap overlaps a later one.
      for (int64_t tap = taps; tap-- > 0;) {
        Stretch* const stretches = first + tap * tap_stride;
        for (int next = 0; next < strip.rows; ++next) stretches[next].values = table[tap * kStripRows + next] + skipped;
        const std::optional<Overlap>& overlap = overlaps_[tap];
        if (overlap && overlap->rows_back <= row) {
          mark_like(stretches + overlap->taps_on * tap_stride - overlap->rows_back, stretches, strip.rows, depth);
        } else {
          kernels_.mark(stretches, strip.rows, depth);
        }
      }
    }
  }
  std::fill_n(band.stretches + std::ssize(blocks_) * band.rows, kSpareStretches, band.stretches[0]);
}

template <class Rows>
void SkippingProduct<Rows>::mark_like(const Stretch* marked, Stretch* stretches, int count, int64_t depth) const {
  for (int next = 0; next < count; ++next) {
    stretches[next].taken = marked[next].taken;
    if (stretches[next].values != marked[next].values) kernels_.mark(stretches + next, 1, depth);
  }
}

template <class Rows>
int64_t SkippingProduct<Rows>::multiply(const EngineContext& context, const Band& band, int64_t row, Columns columns,
                                        int64_t next_column, bool is_checked) const {
  thread_local Scratch scratch;
  const RightPanels& right = parts_.right;
  const int64_t bytes = size_bytes(right.dtype());
  const std::byte* const packed = right.is_packed() ? right.start(context, band.batch) : nullptr;
  const int64_t width = round_up(columns.count, kPanelColumns);
  const int64_t rows = band.rows - row;
  auto* const sums = scratch.get<float>(rows * width);
  simd::SkippingTile tile{
      .rows = rows, .takes_all_of_first_row = true, .panel_count = width / kPanelColumns, .sums = sums};
  tile.stretches = band.stretches + row;
  int64_t depth = 0;
  for (const DepthBlock& block : blocks_) {
    const auto [panels, stride] =
        right.floats(context, {band.batch, depth, block.channels, columns.first, columns.count});
    tile.panels = panels;
    tile.panel_stride = stride;
    tile.depth = block.channels;
    tile.resume = depth > 0;
    tile.is_last = &block == &blocks_.back();
    depth += block.channels;
    if (packed != nullptr) {
      tile.ahead = packed + (tile.is_last ? right.offset(0, next_column) : right.offset(depth, columns.first)) * bytes;
      tile.ahead_stride_bytes = right.stride() * bytes;
      tile.ahead_lines = kStretchDepth * kPanelColumns * bytes / 64;
      tile.ahead_lines_per_row = quotient(tile.ahead_lines + rows - 1, rows);
    }
    if (tile.is_last) break;
    kernels_.multiply(tile);
    tile.stretches += band.rows;
  }
  for (; row < band.rows; row += tile.rows) {
    tile.rows = std::min(kFinishedRows, band.rows - row);
    const bool has_negative_zero = kernels_.multiply(tile);
    if (is_checked && (has_negative_zero || (row == 0 && !are_finite(sums, columns.count)))) break;
    finish(context, band.batch, band.first_row + row, tile.rows, columns, tile.sums);
    const int64_t lines = std::min(tile.ahead_lines, tile.rows * tile.ahead_lines_per_row);
    tile.ahead = static_cast<const std::byte*>(tile.ahead) + lines * 64;
    tile.ahead_lines -= lines;
    tile.takes_all_of_first_row = false;
    tile.stretches += tile.rows;
    if (tile.resume) tile.sums += tile.rows * width;
  }
  return row;
}

// A strip of no depth only applies the epilogue's steps.
template <class Rows>
void SkippingProduct<Rows>::finish(const EngineContext& context, int64_t batch, int64_t row, int64_t rows,
                                   Columns columns, float* sums) const {
  const Epilogue& epilogue = parts_.epilogue;
  const int64_t width = round_up(columns.count, kPanelColumns);
  const std::optional<isa::Operand>& direct = epilogue.direct_output();
  const Tile whole = direct ? matrix_of(*direct, context.start(*direct), batch) : Tile{};
  std::array<simd::OutputStep, Epilogue::kMaxOutputSteps> storage;
  const std::span<simd::OutputStep> steps = epilogue.bind(context, batch, row, columns.first, storage);
  simd::Strip strip{.columns = columns.count,
                    .segments = 0,
                    .panels = sums,
                    .resume = true,
                    .partial = sums,
                    .partial_stride = width,
                    .steps = steps,
                    .out = direct ? whole.row<float>(row) + columns.first : sums,
                    .out_stride = direct ? whole.row_stride : width};
  // Repeats would go down the columns, and rows that lie a page apart share one set of L1.
  for (int64_t done = 0; done < rows && (direct || !steps.empty()); done += kStripRows) {
    strip.rows = static_cast<int>(std::min<int64_t>(kStripRows, rows - done));
    multiply_strip_(strip);
    strip.partial += strip.rows * width;
    strip.out += strip.rows * strip.out_stride;
    for (simd::OutputStep& step : steps) step.data += strip.rows * step.row_stride;
  }
  if (direct) return;
  epilogue.rest().run(context, {batch * parts_.shape.rows + row, rows, columns.first, columns.count},
                      tile_of(sums, width));
}

template class SkippingProduct<MatrixRows>;
template class SkippingProduct<WindowRows>;

}  // namespace npu
