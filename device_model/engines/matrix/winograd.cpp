// Winograd's F(2x2, 3x3): a block of tiles is spread into 16 matrices, each is multiplied, and the products are folded.
#include <algorithm>

#include "device_model/engines/host/scratch.h"
#include "device_model/engines/host/simd/kernels.h"
#include "device_model/engines/matrix/squares.h"
#include "device_model/engines/vector/vector_interpreter.h"

namespace npu {
namespace {

using isa::kPanelColumns;
using simd::kStripRows;
using simd::kTilePoints;

constexpr int64_t kBlockColumns = 64;
// Small blocks stay in L2 beside weights that fit there. Larger weights are fetched for each block, which needs more
// tiles to hide.
constexpr int64_t kCachedWeightFloats = 80 << 10;
constexpr int64_t kSmallBlockTiles = 4 * kStripRows;
constexpr int64_t kLargeBlockTiles = 10 * kStripRows;

class TiledProduct {
 public:
  explicit TiledProduct(const isa::Winograd& winograd)
      : winograd_(winograd),
        epilogue_(winograd.epilogue, winograd.inputs, winograd.outputs, 1),
        channels_(winograd.image.sizes[3]),
        columns_(winograd.outputs[0].sizes[2]),
        tiles_down_(ceil_div(winograd.out_height, 2)),
        tiles_across_(ceil_div(winograd.out_width, 2)),
        padding_(channels_) {}

  void operator()(const EngineContext& context) const {
    static std::atomic<uint64_t> run_count = 0;
    const uint64_t run = ++run_count;
    const int64_t tiles = winograd_.image.sizes[0] * tiles_down_ * tiles_across_;
    const bool weights_fit = kTilePoints * channels_ * columns_ <= kCachedWeightFloats;
    int64_t blocks = ceil_div(tiles, weights_fit ? kSmallBlockTiles : kLargeBlockTiles);
    if (blocks > 1) blocks = std::min(tiles, round_up(blocks, context.pool.threads()));
    const int64_t across = ceil_div(columns_, kBlockColumns);
    context.pool.run(blocks * across, [&](int64_t index) {
      const int64_t first_tile = tiles * (index / across) / blocks;
      const int64_t column = index % across * kBlockColumns;
      const Task task{first_tile, tiles * (index / across + 1) / blocks - first_tile, column,
                      std::min(kBlockColumns, columns_ - column)};
      finish(context, task, multiply(context, task, spread(context, run, task)));
    });
  }

 private:
  struct Task {
    int64_t first_tile;
    int64_t tiles;
    int64_t column;
    int64_t columns;
  };

  // One matrix for each point of a tile, with a row for each tile.
  struct Matrices {
    float* data;
    int64_t row_stride;
    int64_t point_stride;

    // The odd cache line keeps the matrices from sharing cache sets.
    Matrices(Scratch& scratch, int64_t rows, int64_t columns)
        : row_stride(round_up(columns, kPanelColumns)), point_stride((rows * row_stride) | kPanelColumns) {
      data = scratch.get<float>(kTilePoints * point_stride);
    }
    float* row(int64_t index, int64_t point = 0) const { return data + point * point_stride + index * row_stride; }
  };

  // Calls `visit(tile, count, image, y, x)` for each run of the task's tiles that lie side by side. `tile` counts from
  // the task's first, and the rest is the run's first output pixel.
  template <class Visit>
  void for_each_run(const Task& task, const Visit& visit) const {
    for (int64_t tile = 0; tile < task.tiles;) {
      const int64_t line = (task.first_tile + tile) / tiles_across_;
      const int64_t start = task.first_tile + tile - line * tiles_across_;
      const int64_t count = std::min(task.tiles - tile, tiles_across_ - start);
      visit(tile, count, line / tiles_down_, 2 * (line % tiles_down_), 2 * start);
      tile += count;
    }
  }

  // A thread's consecutive tasks mostly share their tiles, so it keeps the last ones.
  Matrices spread(const EngineContext& context, uint64_t run, const Task& task) const {
    thread_local Scratch scratch;
    thread_local std::pair<uint64_t, int64_t> held;
    const Matrices left(scratch, task.tiles, channels_);
    if (held == std::pair(run, task.first_tile)) return left;
    held = {run, task.first_tile};
    for_each_run(task, [&](int64_t tile, int64_t count, int64_t image, int64_t out_y, int64_t out_x) {
      const float* const start = context.start<float>(winograd_.image) + image * winograd_.image.strides[0];
      for (int64_t next = 0; next < count; ++next) {
        std::array<const float*, kTilePoints> pixels;
        point_at_square<4>(winograd_.image, start, out_y - winograd_.window.y.padding,
                           out_x + 2 * next - winograd_.window.x.padding, padding_.data(), pixels.data());
        spread_(pixels.data(), channels_, left.row(tile + next), left.point_stride);
      }
    });
    return left;
  }

  Matrices multiply(const EngineContext& context, const Task& task, const Matrices& left) const {
    thread_local Scratch scratch;
    const Matrices products(scratch, task.tiles, task.columns);
    const int64_t strips = ceil_div(task.tiles, kStripRows);
    const int64_t point_stride = winograd_.weights.strides[0];
    const int64_t next_column = task.column + task.columns < columns_ ? task.column + task.columns : 0;
    std::array<const float*, kStripRows> rows{};
    simd::Strip strip{.columns = round_up(task.columns, kPanelColumns / 2),
                      .left = rows.data(),
                      .depth = channels_,
                      .panel_stride = winograd_.weights.strides[1],
                      .out_stride = products.row_stride};
    for (int point = 0; point < kTilePoints; ++point) {
      const int64_t here = point * point_stride + task.column / kPanelColumns * strip.panel_stride;
      strip.panels = context.start<float>(winograd_.weights) + here;
      strip.prefetch(point + 1 < kTilePoints ? point_stride : next_column / kPanelColumns * strip.panel_stride - here,
                     strips);
      for (int64_t index = 0, row = 0; index < strips; ++index, row += strip.rows) {
        strip.rows = static_cast<int>(ceil_div(task.tiles - row, strips - index));
        for (int next = 0; next < strip.rows; ++next) rows[next] = left.row(row + next, point);
        strip.out = products.row(row, point);
        multiply_(strip);
        strip.advance_prefetch();
      }
    }
    return products;
  }

  void finish(const EngineContext& context, const Task& task, const Matrices& products) const {
    thread_local Scratch scratch;
    for_each_run(task, [&](int64_t tile, int64_t count, int64_t image, int64_t y, int64_t x) {
      const int64_t line_stride = 2 * count * products.row_stride;
      auto* const lines = scratch.get<float>(2 * line_stride);
      for (int64_t next = 0; next < count; ++next) {
        fold_(products.row(tile + next), products.point_stride, products.row_stride,
              lines + 2 * next * products.row_stride, line_stride);
      }
      for (int64_t line = 0; line < 2 && y + line < winograd_.out_height; ++line) {
        const int64_t row = (image * winograd_.out_height + y + line) * winograd_.out_width + x;
        epilogue_.run(context, {row, std::min(2 * count, winograd_.out_width - x), task.column, task.columns},
                      tile_of(lines + line * line_stride, products.row_stride));
      }
    });
  }

  isa::Winograd winograd_;
  VectorInterpreter epilogue_;
  int64_t channels_;
  int64_t columns_;
  int64_t tiles_down_;
  int64_t tiles_across_;
  std::vector<float> padding_;
  simd::SpreadTile spread_ = simd::spread_tile();
  simd::FoldTile fold_ = simd::fold_tile();
  simd::MultiplyStrip multiply_ = simd::multiply_strip();
};

}  // namespace

Routine prepare_routine(const isa::Winograd& instruction) { return TiledProduct(instruction); }

}  // namespace npu
