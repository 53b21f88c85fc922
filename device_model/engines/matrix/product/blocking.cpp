#include "device_model/engines/matrix/product/blocking.h"

#include <unistd.h>

#include <algorithm>

namespace npu {
namespace {

using isa::kPanelColumns;

// A strip of the left matrix stays in L1 while a block of the right one streams past it from L2. L2 (512 KiB on the
// smallest hosts in view) also holds the next such block, which is being prefetched, and the task's left rows if they
// are short.
constexpr int64_t kMaxDepth = 768;
constexpr int64_t kRightBlockFloats = 24 << 10;
constexpr int64_t kLeftBlockFloats = 48 << 10;
constexpr int64_t kMaxColumns = 256;
constexpr int64_t kMaxStrips = 64;
// With fewer strips than this to use it, fetching a block of the right matrix is not hidden.
constexpr int64_t kMinStrips = 16;
// Nor, with fewer than this, is widening it.
constexpr int64_t kMinWidenedStrips = 32;
// Enough tasks that threads of unequal speed end together, unless they would be too small to be worth it.
constexpr int64_t kTasksPerThread = 8;
// Narrow tiles and short bands are slower, so they are only for a product with fewer than this.
constexpr int64_t kFewTasksPerThread = 4;
constexpr int64_t kMinTaskProducts = 192 << 10;

// With less, finding the bounds costs what the pairs save.
constexpr int64_t kFewestPairedRows = 4;
constexpr int64_t kLeastPairedDepth = 16;

// When zeros are skipped, each band brings every block of the right matrix into L1, and its first row skips nothing.
constexpr int64_t kFewestSkippingRows = 16;
// A band holds 16 bytes for every 64 steps of each row.
constexpr int64_t kMostSkippingDepth = 128 << 10;
constexpr int64_t kMinBandRows = 48;
constexpr int64_t kMaxBandRows = 200;
// Shorter bands cost more than they give, once each thread has this many tasks and all have as many.
constexpr int64_t kEvenSkippingTasks = 3;
// That block is 4 KiB for each panel, and the rows that stream past it need room too.
int64_t panels_in_l1() {
  static const int64_t panels = sysconf(_SC_LEVEL1_DCACHE_SIZE) >= (48 << 10) ? 8 : 6;
  return panels;
}

// Whether so few equal tasks leave some over, for which the other threads would wait.
bool leaves_threads_idle(int64_t tasks, int threads) {
  return tasks > threads && tasks < kFewTasksPerThread * threads && tasks % threads != 0;
}

}  // namespace

std::vector<DepthBlock> split_depth(const ProductShape& shape, int64_t line_taps) {
  const int64_t taps = shape.taps;
  const int64_t channels = shape.channels;
  const int64_t most_depth = kMaxDepth * shape.steps_per_float();
  std::vector<DepthBlock> blocks;
  const int64_t unit = line_taps * channels <= most_depth ? line_taps : 1;
  const int64_t most_taps = std::max<int64_t>(1, most_depth / (unit * channels)) * unit;
  const int64_t block_taps = round_up(ceil_div(taps, ceil_div(taps, most_taps)), unit);
  const int64_t block_channels = round_up(ceil_div(channels, ceil_div(channels, most_depth)), 16);
  for (int64_t tap = 0; tap < taps; tap += block_taps) {
    for (int64_t channel = 0; channel < channels; channel += block_channels) {
      blocks.push_back({tap, std::min(block_taps, taps - tap), channel, std::min(block_channels, channels - channel)});
    }
  }
  return blocks;
}

Blocking choose_blocking(const ProductShape& shape, int64_t block_depth, int threads) {
  const int64_t strips = ceil_div(shape.rows, simd::kStripRows);
  const int64_t cached_strips = kLeftBlockFloats / (shape.floats_per_row * simd::kStripRows);
  const int64_t min_strips = shape.is_widened ? kMinWidenedStrips : kMinStrips;
  // Each task packs an unpacked right matrix again, so those tasks are as tall as they can be.
  int64_t block_strips = shape.is_packed ? std::clamp(cached_strips, min_strips, kMaxStrips) : kMaxStrips;
  block_strips = std::min(block_strips, strips);
  // The widest tile is 64 columns, or 128 for one row on the widest hosts, where each panel is a stream of memory.
  const bool is_streamed = shape.rows == 1 && shape.is_packed;
  int64_t columns = std::clamp<int64_t>(kRightBlockFloats * shape.steps_per_float() / block_depth / 64 * 64,
                                        is_streamed ? 128 : 64, kMaxColumns);
  columns = std::min(columns, round_up(shape.columns, kPanelColumns));

  const int64_t depth = shape.taps * shape.channels;
  const int64_t step_columns = columns;
  // Rows too long to stay in L2 are fetched again by each task, so those tasks are wide.
  if (shape.is_packed && cached_strips < block_strips && block_depth < depth) {
    columns = round_up(ceil_div(shape.columns, ceil_div(shape.columns, kMaxColumns)), step_columns);
  }
  while (threads > 1) {
    const int64_t tasks = shape.batches * ceil_div(strips, block_strips) * ceil_div(shape.columns, columns);
    if (tasks >= (is_streamed ? 2 : kTasksPerThread / shape.steps_per_float()) * threads ||
        block_strips * simd::kStripRows * columns * depth < 2 * kMinTaskProducts) {
      break;
    }
    if (shape.is_packed && block_strips > min_strips) {
      block_strips = std::max(min_strips, block_strips / 2);
    } else if (columns > 64) {
      columns = round_up(columns / 2, 64);
    } else if (shape.is_widened && block_strips > kMinStrips) {
      block_strips = std::max(kMinStrips, block_strips / 2);
    } else if (columns > 32 && shape.rows > 2 && tasks < kFewTasksPerThread * threads) {
      columns = 32;
    } else if (tasks < kFewTasksPerThread * threads && block_strips > 4) {
      block_strips = ceil_div(block_strips, 2);
    } else {
      break;
    }
  }
  if (is_streamed && shape.batches == 1 && leaves_threads_idle(ceil_div(shape.columns, columns), threads)) {
    columns = round_up(ceil_div(shape.columns, threads), kPanelColumns);
  }
  int64_t row_blocks = ceil_div(strips, block_strips);
  // Whole blocks of rows for each thread keep a layer's rows in the cache of the core that computes them next.
  if (row_blocks > 1) row_blocks = std::min(strips, round_up(row_blocks, threads));
  // One strip more for one thread is a long wait for the others, so the strips are made shorter instead.
  const bool is_shared = row_blocks > 1 && shape.batches == 1 && strips >= 4 * threads;
  return {is_shared ? round_up(strips, threads) : strips, row_blocks, columns, std::min(columns, step_columns)};
}

bool repays_pairing(const ProductShape& shape) {
  return shape.rows >= kFewestPairedRows && shape.columns > kPanelColumns &&
         shape.taps * shape.channels >= kLeastPairedDepth;
}

bool repays_skipping(const ProductShape& shape) {
  const int64_t depth = shape.taps * shape.channels;
  return shape.rows >= kFewestSkippingRows && shape.columns >= 2 * kPanelColumns && shape.channels >= 32 &&
         depth <= kMostSkippingDepth && shape.rows * shape.columns * depth >= kMinTaskProducts;
}

SkippingBlocking choose_skipping_blocking(const ProductShape& shape, int64_t most_panels, int threads) {
  const int64_t panels = ceil_div(shape.columns, kPanelColumns);
  SkippingBlocking blocking{ceil_div(shape.rows, kMaxBandRows),
                            ceil_div(panels, std::min(most_panels, panels_in_l1()))};
  auto& [bands, tiles] = blocking;
  const auto is_enough = [&] {
    const int64_t tasks = shape.batches * blocking.bands * blocking.tiles;
    return threads == 1 || tasks >= kTasksPerThread * threads ||
           (tasks >= kEvenSkippingTasks * threads && tasks % threads == 0);
  };
  // Whole bands for each thread keep a layer's rows in the cache of the core that computes them next.
  if (bands > 1 && shape.batches == 1) bands = std::min(round_up(bands, threads), shape.rows / kFewestSkippingRows);
  while ((!is_enough() || shape.batches * bands < threads) && 2 * bands * kMinBandRows <= shape.rows) bands *= 2;
  while (!is_enough() && 4 * (tiles + 1) <= panels) ++tiles;
  while (shape.batches * bands * tiles < threads && (bands + 1) * kFewestSkippingRows <= shape.rows) ++bands;
  return blocking;
}

}  // namespace npu
