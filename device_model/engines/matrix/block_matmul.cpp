// Weights in blocks: their product with rows that are rounded to bytes, and the lookup of their columns.
#include <algorithm>
#include <cstring>

#include "device_model/engines/host/scratch.h"
#include "device_model/engines/host/simd/block_kernels.h"
#include "device_model/engines/matrix/checked_indices.h"
#include "device_model/engines/vector/vector_interpreter.h"

namespace npu {
namespace {

using isa::kPanelColumns;
using simd::kBlockStripRows, simd::kExpandedColumns;

// Up to this many rows, expanding the weights costs more than unpacking them for each row.
constexpr int64_t kMostLoneRows = 3;
// A core reads memory fastest in about this many streams.
constexpr int64_t kMostSweptPanels = 16;
// Neighbouring panels this long were measured to be read slower in step than distant ones. They also repay an
// epilogue each.
constexpr int64_t kLeastSpreadBytes = 48 << 10;
constexpr int64_t kLeastSharedBytes = 16 << 10;
// Expanded weights of this depth stay in L1, and a band of this many rounded bytes in L2.
constexpr int64_t kExpandedDepth = 768;
constexpr int64_t kBandBytes = 400 << 10;
constexpr int64_t kMostBandStrips = 44;
constexpr int64_t kTaskColumns = 2 * kExpandedColumns;
constexpr int64_t kEpilogueRows = 16;

class BlockProduct {
 public:
  explicit BlockProduct(const isa::BlockMatmul& instruction)
      : a_(instruction.a),
        blocks_(instruction.blocks),
        layout_(isa::layout_of(instruction.format)),
        routines_(simd::block_routines(instruction.format)),
        epilogue_(instruction.epilogue, instruction.inputs, instruction.outputs, 1),
        rows_(a_.sizes[0]),
        columns_(instruction.outputs[0].sizes[1]),
        groups_(a_.sizes[1] / layout_.group),
        group_bytes_(simd::rounded_group_bytes(layout_)) {}

  void operator()(const EngineContext& context) const {
    rows_ <= kMostLoneRows ? multiply_lone_rows(context) : multiply_strips(context);
  }

 private:
  const float* left_row(const EngineContext& context, int64_t row) const {
    return context.start<float>(a_) + row * a_.strides[0];
  }

  simd::BlockPanels panels(const EngineContext& context, int64_t first, int64_t count) const {
    return {context.start(blocks_) + first * blocks_.strides[0], blocks_.strides[0],
            std::min(count, blocks_.sizes[0] - first), blocks_.sizes[1]};
  }

  // The weights are read from memory once, as they lie.
  void multiply_lone_rows(const EngineContext& context) const {
    thread_local Scratch scratch;
    const int64_t row_bytes = groups_ * group_bytes_;
    auto* const rounded = scratch.get<std::byte>(rows_ * row_bytes);
    for (int64_t row = 0; row < rows_; ++row) {
      routines_.round_row(left_row(context, row), groups_, rounded + row * row_bytes, group_bytes_);
    }
    const int64_t count = blocks_.sizes[0];
    const int64_t sharers = element_count(blocks_.sizes) < kLeastSharedBytes ? 1 : context.pool.threads();
    if (blocks_.sizes[1] * blocks_.sizes[2] < kLeastSpreadBytes || count < sharers) {
      const int64_t tasks = std::min(count, round_up(ceil_div(count, kMostSweptPanels), sharers));
      context.pool.run(
          tasks, [&](int64_t task) { sweep(context, rounded, count * task / tasks, count * (task + 1) / tasks, 1); });
      return;
    }
    const int64_t step = ceil_div(ceil_div(count, sharers), kMostSweptPanels);
    context.pool.run(sharers * step, [&](int64_t task) {
      const int64_t share = task / step;
      sweep(context, rounded, count * share / sharers + task % step, count * (share + 1) / sharers, step);
    });
  }

  // Multiplies by every `step`th panel from `first`, up to `end`.
  void sweep(const EngineContext& context, const std::byte* rounded, int64_t first, int64_t end, int64_t step) const {
    constexpr int64_t kStride = kMostSweptPanels * kPanelColumns;
    alignas(64) std::array<float, kMostLoneRows * kStride> sums;
    simd::BlockPanels swept = panels(context, first, ceil_div(end - first, step));
    swept.next_bytes = swept.stride_bytes * (step == 1 ? swept.count : 1);
    swept.stride_bytes *= step;
    for (int64_t row = 0; row < rows_; ++row) {
      routines_.multiply_row(rounded + row * groups_ * group_bytes_, swept, &sums[row * kStride]);
    }
    const int64_t together = step == 1 ? swept.count : 1;
    for (int64_t panel = 0; panel < swept.count; panel += together) {
      const int64_t column = (first + panel * step) * kPanelColumns;
      epilogue_.run(context, {0, rows_, column, std::min(together * kPanelColumns, columns_ - column)},
                    tile_of(&sums[panel * kPanelColumns], kStride));
    }
  }

  int64_t strip_bytes() const { return kBlockStripRows * groups_ * group_bytes_; }

  void multiply_strips(const EngineContext& context) const {
    thread_local Scratch scratch;
    const int64_t strips = ceil_div(rows_, kBlockStripRows);
    auto* const rounded = scratch.get<std::byte>(strips * strip_bytes());
    context.pool.run_ranges(strips, (16 << 10) / strip_bytes(), [&](int64_t begin, int64_t end) {
      for (int64_t strip = begin; strip < end; ++strip) round_strip(context, strip, rounded + strip * strip_bytes());
    });
    const int64_t bands = ceil_div(strips, std::clamp<int64_t>(kBandBytes / strip_bytes(), 8, kMostBandStrips));
    const int64_t across = ceil_div(columns_, kTaskColumns);
    context.pool.run(bands * across, [&](int64_t task) {
      const int64_t band = task / across;
      multiply_band(context, rounded, strips * band / bands, strips * (band + 1) / bands, task % across * kTaskColumns);
    });
  }

  void round_strip(const EngineContext& context, int64_t strip, std::byte* rounded) const {
    const int64_t rows = std::min<int64_t>(kBlockStripRows, rows_ - strip * kBlockStripRows);
    if (rows < kBlockStripRows) std::memset(rounded, 0, strip_bytes());
    for (int64_t row = 0; row < rows; ++row) {
      routines_.round_row(left_row(context, strip * kBlockStripRows + row), groups_, rounded + row * group_bytes_,
                          kBlockStripRows * group_bytes_);
    }
  }

  void multiply_band(const EngineContext& context, const std::byte* rounded, int64_t first_strip, int64_t end_strip,
                     int64_t column) const {
    thread_local Scratch sums_scratch;
    thread_local Scratch expanded_scratch;
    auto* const sums = sums_scratch.get<float>((end_strip - first_strip) * kBlockStripRows * kTaskColumns);
    auto* const expanded =
        expanded_scratch.get<std::byte>(kExpandedDepth / layout_.group * simd::expanded_group_bytes(layout_));
    const int64_t columns = std::min(kTaskColumns, columns_ - column);
    const int64_t blocks = blocks_.sizes[1];
    const int64_t step = ceil_div(blocks, ceil_div(blocks, kExpandedDepth / layout_.depth));
    const int64_t block_groups = layout_.depth / layout_.group;
    for (int64_t done = 0; done < columns; done += kExpandedColumns) {
      for (int64_t block = 0; block < blocks; block += step) {
        simd::BlockPanels part = panels(context, (column + done) / kPanelColumns, kExpandedColumns / kPanelColumns);
        part.first += block * layout_.size_bytes();
        part.blocks = std::min(step, blocks - block);
        routines_.expand(part, expanded);
        const std::byte* const left = rounded + block * block_groups * kBlockStripRows * group_bytes_;
        for (int64_t strip = first_strip; strip < end_strip; ++strip) {
          routines_.multiply_strip(left + strip * strip_bytes(), expanded, part.blocks * block_groups,
                                   sums + (strip - first_strip) * kBlockStripRows * kTaskColumns + done, kTaskColumns,
                                   block > 0);
        }
      }
    }
    const int64_t first_row = first_strip * kBlockStripRows;
    const int64_t end_row = std::min(end_strip * kBlockStripRows, rows_);
    for (int64_t row = first_row; row < end_row; row += kEpilogueRows) {
      epilogue_.run(context, {row, std::min(kEpilogueRows, end_row - row), column, columns},
                    tile_of(sums + (row - first_row) * kTaskColumns, kTaskColumns));
    }
  }

  isa::Operand a_;
  isa::Operand blocks_;
  isa::BlockLayout layout_;
  simd::BlockRoutines routines_;
  VectorInterpreter epilogue_;
  int64_t rows_;
  int64_t columns_;
  int64_t groups_;
  int64_t group_bytes_;
};

}  // namespace

Routine prepare_routine(const isa::BlockMatmul& instruction) { return BlockProduct(instruction); }

Routine prepare_routine(const isa::BlockGather& instruction) {
  return [gather = instruction, decode = simd::decode_column(instruction.format)](const EngineContext& context) {
    const std::vector<int64_t> columns = checked_indices(context, gather.columns, gather.count);
    context.pool.run_ranges(std::ssize(columns), (8 << 10) / gather.out.sizes[1], [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        decode(context.start(gather.blocks) + columns[row] / kPanelColumns * gather.blocks.strides[0],
               gather.blocks.sizes[1], columns[row] % kPanelColumns,
               context.start<float>(gather.out) + row * gather.out.strides[0]);
      }
    });
  };
}

}  // namespace npu
