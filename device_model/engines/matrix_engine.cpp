// Matmul and convolution: one blocked product, with two ways to find the rows of its left matrix.
#include <algorithm>

#include "device_model/engines/blocking.h"
#include "device_model/engines/epilogue.h"
#include "device_model/engines/panels.h"
#include "device_model/engines/scratch.h"

namespace npu {
namespace {

using isa::kPanelColumns;
using simd::kStripRows;

// The interpreted part of an epilogue runs when this many sums, or at least 16 rows of them, are ready.
constexpr int64_t kEpilogueElements = 1024;

template <class Rows>
class Product {
 public:
  template <class Instruction>
  Product(const Instruction& instruction, Rows left, isa::Operand right, bool is_packed, bool is_depthwise)
      : left_(std::move(left)),
        right_(std::move(right)),
        epilogue_(instruction.epilogue, instruction.inputs, instruction.outputs),
        is_depthwise_(is_depthwise),
        multiply_(is_depthwise ? simd::depthwise_strip() : simd::multiply_strip()) {
    const Dims& sizes = instruction.outputs[0].sizes;
    shape_ = {.batches = element_count(DimsView(sizes).first(sizes.size() - 2)),
              .rows = sizes[sizes.size() - 2],
              .columns = sizes.back(),
              .taps = left_.taps(),
              .channels = is_depthwise ? 1 : left_.channels(),
              .floats_per_row = left_.floats_per_row(),
              .is_packed = is_packed};
    depth_blocks_ = split_depth(shape_.taps, shape_.channels);
  }

  void operator()(const EngineContext& context) const {
    const Blocking blocking = choose_blocking(shape_, depth_of(depth_blocks_[0]), context.pool.threads());
    const int64_t across = ceil_div(shape_.columns, blocking.block_columns);
    context.pool.run(shape_.batches * blocking.row_blocks * across, [&](int64_t index) {
      const int64_t row_block = index / across % blocking.row_blocks;
      const int64_t column = index % across * blocking.block_columns;
      const int64_t next_column = column + blocking.block_columns;
      run(context, {.batch = index / across / blocking.row_blocks,
                    .first_strip = blocking.strips * row_block / blocking.row_blocks,
                    .end_strip = blocking.strips * (row_block + 1) / blocking.row_blocks,
                    .rows_per_strip = shape_.rows / blocking.strips,
                    .longer_strips = shape_.rows % blocking.strips,
                    .column = column,
                    .columns = std::min(blocking.block_columns, shape_.columns - column),
                    .next_column = next_column < shape_.columns ? next_column : 0});
    });
  }

 private:
  struct Task {
    int64_t batch;
    int64_t first_strip;
    int64_t end_strip;
    int64_t rows_per_strip;
    int64_t longer_strips;  // The first this many have one more row.
    int64_t column;
    int64_t columns;
    int64_t next_column;  // Of the task that this thread will most likely take next.

    int64_t row_of(int64_t strip) const { return strip * rows_per_strip + std::min(strip, longer_strips); }
  };

  static int64_t depth_of(const DepthBlock& block) { return block.taps * block.channels; }
  int64_t start_of(const DepthBlock& block) const { return block.tap * shape_.channels + block.channel; }

  // Points the strip at the task's columns of the right matrix, and at what to prefetch after them.
  void bind_right(const EngineContext& context, const Task& task, const DepthBlock& block, simd::Strip& strip) const {
    if (!shape_.is_packed) {
      thread_local Scratch scratch;
      strip.panel_stride = depth_of(block) * kPanelColumns;
      auto* panels = scratch.get<float>(ceil_div(task.columns, kPanelColumns) * strip.panel_stride);
      Tile source = matrix_of(right_, context.start(right_), task.batch);
      source.data +=
          (start_of(block) * source.row_stride + task.column * source.column_stride) * size_bytes(right_.dtype);
      pack_panels(source, right_.dtype, depth_of(block), task.columns, panels, strip.panel_stride);
      strip.panels = panels;
      return;
    }
    const int64_t depth = shape_.taps * shape_.channels;
    const int64_t here = task.column * depth + start_of(block) * kPanelColumns;
    const int64_t next =
        &block == &depth_blocks_.back() ? task.next_column * depth : here + depth_of(block) * kPanelColumns;
    const DimsView batch_sizes = DimsView(right_.sizes).first(right_.sizes.size() - 3);
    strip.panels = context.start<float>(right_) + offset_of(task.batch, batch_sizes, right_.strides) + here;
    strip.panel_stride = depth * kPanelColumns;
    // Four rows of a panel are 256 bytes, and each strip fetches its share of the next block.
    strip.prefetch_offset_bytes = (next - here) * int64_t{sizeof(float)};
    strip.prefetch_step_bytes = std::min<int64_t>(64, ceil_div(256, task.end_strip - task.first_strip));
  }

  void run(const EngineContext& context, const Task& task) const {
    thread_local Scratch table_scratch;
    thread_local Scratch sum_scratch;
    const int64_t first_row = task.row_of(task.first_strip);
    const int64_t end_row = task.row_of(task.end_strip);
    const int64_t sum_stride = round_up(task.columns, kPanelColumns);
    auto* const table = table_scratch.get<const float*>(depth_blocks_[0].taps * kStripRows);
    auto* const sums = sum_scratch.get<float>((end_row - first_row) * sum_stride);
    const float* const left = left_.start(context, task.batch);
    const std::optional<isa::Operand>& direct = epilogue_.direct_output();
    const Tile out = direct ? matrix_of(*direct, context.start(*direct), task.batch) : Tile{};
    std::array<simd::OutputStep, Epilogue::kMaxOutputSteps> step_storage;

    simd::Strip strip{.columns = task.columns, .partial_stride = sum_stride};
    for (const DepthBlock& block : depth_blocks_) {
      const bool is_last = &block == &depth_blocks_.back();
      const DepthBlock wanted = is_depthwise_ ? DepthBlock{block.tap, block.taps, task.column, task.columns} : block;
      std::span<simd::OutputStep> steps;
      if (is_last) strip.steps = steps = epilogue_.bind(context, task.batch, first_row, task.column, step_storage);
      bind_right(context, task, block, strip);
      int64_t unfinished_row = first_row;
      for (int64_t index = task.first_strip, row = first_row; index < task.end_strip; ++index) {
        strip.rows = static_cast<int>(task.row_of(index + 1) - row);
        left_.point(left, row, wanted, table, strip);
        strip.partial = sums + (row - first_row) * sum_stride;
        // Finished sums go back to the top of the scratch, which is warm and no longer needed.
        strip.out = is_last && direct ? out.row<float>(row) + task.column : sums + (row - unfinished_row) * sum_stride;
        strip.out_stride = is_last && direct ? out.row_stride : sum_stride;
        multiply_(strip);
        strip.prefetch_offset_bytes += strip.prefetch_step_bytes * (depth_of(block) / 4);
        for (simd::OutputStep& step : steps) step.data += strip.rows * step.row_stride;
        row += strip.rows;

        const int64_t ready = row - unfinished_row;
        if (is_last && !direct && (row == end_row || (ready >= 16 && ready * task.columns >= kEpilogueElements))) {
          epilogue_.rest().run(context, {task.batch * shape_.rows + unfinished_row, ready, task.column, task.columns},
                               tile_of(sums, sum_stride));
          unfinished_row = row;
        }
      }
      strip.resume = true;
    }
  }

  Rows left_;
  isa::Operand right_;
  Epilogue epilogue_;
  bool is_depthwise_;
  simd::MultiplyStrip multiply_;
  ProductShape shape_{};
  std::vector<DepthBlock> depth_blocks_;
};

}  // namespace

Routine prepare_routine(const isa::Matmul& instruction) {
  const bool is_packed = instruction.packed_b.has_value();
  return Product(instruction, MatrixRows(instruction.a), (is_packed ? instruction.packed_b : instruction.b).value(),
                 is_packed, false);
}

Routine prepare_routine(const isa::Convolution& instruction) {
  return Product(instruction, WindowRows(instruction), instruction.weights, true, instruction.depthwise);
}

}  // namespace npu
