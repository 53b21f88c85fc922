// Matmul and convolution: one blocked product, with two ways to find the rows of its left matrix.
#include <algorithm>
#include <utility>

#include "device_model/engines/host/panels.h"
#include "device_model/engines/host/scratch.h"
#include "device_model/engines/matrix/depthwise.h"
#include "device_model/engines/matrix/narrow_convolution.h"
#include "device_model/engines/matrix/product/half_panels.h"
#include "device_model/engines/matrix/product/skipping_product.h"
#include "device_model/engines/matrix/small_groups.h"

namespace npu {
namespace {

using isa::kPanelColumns;
using simd::kStripRows;

// The interpreted part of an epilogue runs when this many sums, or at least 16 rows of them, are ready.
constexpr int64_t kEpilogueElements = 1024;
// A tile's panels of up to this many floats stay in L1, so a few strips in turn take the same columns.
constexpr int64_t kRepeatedFloats = 6 << 10;
constexpr int64_t kMaxRepeats = 8;
// A strip of pairs takes half the time and more setting up, so those repeat at any depth.
constexpr int64_t kMaxPairedRepeats = 16;
// Fewer rows take too little time to hide the fetching of an unpacked right matrix.
constexpr int64_t kFewestLookingRows = 4 * int64_t{kStripRows};

std::atomic<int64_t> product_count = 0;

// Takes every step of every sum.
template <class Rows>
class WholeProduct {
 public:
  // `parts` must outlive it.
  explicit WholeProduct(const ProductParts<Rows>& parts)
      : left_(parts.left),
        right_(parts.right),
        epilogue_(parts.epilogue),
        shape_(parts.shape),
        is_depthwise_(parts.is_depthwise),
        multiply_(is_depthwise_ ? simd::depthwise_strip() : simd::multiply_strip()),
        depth_blocks_(split_depth(shape_, left_.line_taps())) {
    if (shape_.is_widened) halves_.emplace(right_.dtype());
  }

  void run(const EngineContext& context, TaskClock& clock) const {
    const Blocking blocking = choose_blocking(shape_, depth_of(depth_blocks_[0]), context.pool.threads());
    const int64_t across = ceil_div(shape_.columns, blocking.block_columns);
    const int64_t number = shape_.is_paired && across > 1 ? ++product_count : 0;
    context.pool.run(shape_.batches * blocking.row_blocks * across, [&](int64_t index) {
      const TaskClock::Lap lap(clock);
      const int64_t line = quotient(index, across);
      const int64_t batch = quotient(line, blocking.row_blocks);
      const int64_t row_block = line - batch * blocking.row_blocks;
      const int64_t first_strip = quotient(blocking.strips * row_block, blocking.row_blocks);
      const int64_t strips = quotient(blocking.strips * (row_block + 1), blocking.row_blocks) - first_strip;
      const int64_t row = quotient(shape_.rows * first_strip, blocking.strips);
      const int64_t rows = quotient(shape_.rows * (first_strip + strips), blocking.strips) - row;
      const Band band{batch, row, rows, strips, left_bounds(context, number, batch, row, rows, strips)};
      const int64_t column = (index - line * across) * blocking.block_columns;
      run(context, band, column, std::min(column + blocking.block_columns, shape_.columns), blocking.step_columns);
    });
  }

 private:
  // A task's rows.
  struct Band {
    int64_t batch;
    int64_t first_row;
    int64_t rows;
    int64_t strips;
    int* left_bounds;  // For PairKernels: of each strip, for each block of the depth in turn.
    int64_t rows_per_strip = quotient(rows, strips);
    int64_t longer_strips = rows - rows_per_strip * strips;  // The first this many have one more row.
  };

  // A block of the right matrix.
  struct Step {
    const DepthBlock* depth;
    int64_t column;
    int64_t columns;
  };

  static int64_t depth_of(const DepthBlock& block) { return block.taps * block.channels; }
  int64_t start_of(const DepthBlock& block) const { return block.tap * shape_.channels + block.channel; }

  int64_t packed_offset(const Step& step) const { return right_.offset(start_of(*step.depth), step.column); }

  void run(const EngineContext& context, const Band& band, int64_t first_column, int64_t end_column,
           int64_t step_columns) const {
    thread_local Scratch scratch;
    auto* const sums = scratch.get<float>(band.rows * round_up(end_column - first_column, kPanelColumns));
    // The thread will most likely take the next columns after these.
    const Step next_task{depth_blocks_.data(), end_column < shape_.columns ? end_column : 0};
    for (const DepthBlock& block : depth_blocks_) {
      for (int64_t column = first_column; column < end_column; column += step_columns) {
        Step next{&block, column + step_columns};
        if (next.column >= end_column)
          next = &block == &depth_blocks_.back() ? next_task : Step{&block + 1, first_column};
        const Step step{&block, column, std::min(step_columns, end_column - column)};
        multiply(context, band, step, strip_for(context, band, step, next), sums + (column - first_column) * band.rows,
                 looks_ahead_ ? look_ahead(context, band, next, step_columns) : nullptr);
      }
    }
  }

  // At the next block of a right matrix that is not packed. Null after the last, or if an earlier band left it in L2.
  Lookahead* look_ahead(const EngineContext& context, const Band& band, const Step& next, int64_t most_columns) const {
    const bool ends_batch =
        next.depth == depth_blocks_.data() && next.column == 0 && band.first_row + band.rows == shape_.rows;
    const int64_t batch = band.batch + (ends_batch ? 1 : 0);
    const bool is_small = shape_.channels * shape_.columns <= Lookahead::kMostBlockBytes / size_bytes(right_.dtype());
    if (batch == shape_.batches || (is_small && band.first_row > 0 && !ends_batch)) return nullptr;
    thread_local Lookahead ahead;
    const int64_t columns = std::min(most_columns, shape_.columns - next.column);
    right_.look_ahead(context, {batch, start_of(*next.depth), depth_of(*next.depth), next.column, columns}, ahead);
    ahead.divide(band.strips);
    return &ahead;
  }

  // Points at the step's block of the right matrix, and at the next to prefetch.
  simd::Strip strip_for(const EngineContext& context, const Band& band, const Step& step, const Step& next) const {
    simd::Strip strip{.columns = step.columns};
    if (shape_.is_packed) {
      const int64_t bytes = size_bytes(right_.dtype());
      strip.panels = right_.start(context, band.batch) + packed_offset(step) * bytes;
      strip.panel_stride = right_.stride();
      strip.prefetch(packed_offset(next) - packed_offset(step), band.strips, bytes);
      return strip;
    }
    const auto [panels, stride] =
        right_.floats(context, {band.batch, start_of(*step.depth), depth_of(*step.depth), step.column, step.columns});
    strip.panels = panels;
    strip.panel_stride = stride;
    return strip;
  }

  // A thread's consecutive tasks mostly share their rows, so it keeps the last bounds. `run` tells one product from all
  // others, or is 0 if no other task has these rows.
  int* left_bounds(const EngineContext& context, int64_t run, int64_t batch, int64_t row, int64_t rows,
                   int64_t strips) const {
    if (pairs_ == nullptr) return nullptr;
    thread_local std::array<int64_t, 3> held;
    thread_local std::vector<int> bounds;
    if (const std::array wanted{run, batch, row}; std::exchange(held, wanted) != wanted || run == 0) {
      bounds.assign(strips * depth_blocks_.size(), left_.bound(*pairs_, left_.start(context, batch), row, rows));
    }
    return bounds.data();
  }

  int64_t most_repeats(const DepthBlock& block, int64_t columns) const {
    if (is_depthwise_) return 1;
    if (shape_.is_paired) return kMaxPairedRepeats;
    return depth_of(block) * std::min<int64_t>(columns, 64) <= kRepeatedFloats ? kMaxRepeats : 1;
  }

  // `sums` carries the band's sums for these columns from one block of the depth to the next.
  void multiply(const EngineContext& context, const Band& band, const Step& step, simd::Strip strip, float* sums,
                Lookahead* ahead) const {
    thread_local Scratch scratch;
    const DepthBlock& block = *step.depth;
    const bool is_last = &block == &depth_blocks_.back();
    const DepthBlock wanted = is_depthwise_ ? DepthBlock{block.tap, block.taps, step.column, step.columns} : block;
    const int64_t first_row = band.first_row;
    const int64_t end_row = first_row + band.rows;
    const int64_t sum_stride = round_up(step.columns, kPanelColumns);
    auto* const table = scratch.get<const float*>(block.taps * kStripRows);
    const float* const left = left_.start(context, band.batch);
    const std::optional<isa::Operand>& direct = epilogue_.direct_output();
    const Tile out = direct ? matrix_of(*direct, context.start(*direct), band.batch) : Tile{};
    std::array<simd::OutputStep, Epilogue::kMaxOutputSteps> step_storage;
    std::span<simd::OutputStep> steps;
    if (is_last) strip.steps = steps = epilogue_.bind(context, band.batch, first_row, step.column, step_storage);
    if (is_last && direct) {
      strip.destination = ByteRows::of(out, sizeof(float)).from(first_row, step.column);
    } else if (is_last) {
      strip.destination =
          epilogue_.rest().first_dense_output(context, band.batch * shape_.rows + first_row).from(0, step.column);
    }
    strip.resume = &block != depth_blocks_.data();
    strip.partial_stride = sum_stride;
    strip.out_stride = is_last && direct ? out.row_stride : sum_stride;

    int* const left_bounds =
        pairs_ == nullptr ? nullptr : band.left_bounds + (&block - depth_blocks_.data()) * band.strips;
    std::optional<HalfPanels::Block> halves;
    if (halves_) halves.emplace(*halves_, band.strips, pairs_);
    strip.left_row_step = left_.row_step();
    const int64_t repeats = ahead != nullptr ? 1 : most_repeats(block, sum_stride);
    int64_t table_end = 0;
    int64_t unfinished_row = first_row;
    for (int64_t index = 0, row = first_row; index < band.strips; index += strip.repeats) {
      // Strips never grow, so a table has enough rows for those after it.
      strip.left_offset += strip.all_rows() * strip.left_row_step;
      strip.rows = static_cast<int>(band.rows_per_strip + (index < band.longer_strips ? 1 : 0));
      if (row + strip.rows > table_end) {
        table_end = left_.point(left, row, wanted, table, strip);
        strip.left_offset = 0;
      }
      strip.repeats = 1;
      if (!halves || halves->is_prepared()) {
        const int64_t end = index < band.longer_strips ? band.longer_strips : band.strips;
        const int64_t most = std::min(end - index, repeats);
        while (strip.repeats < most && row + strip.all_rows() + strip.rows <= table_end) ++strip.repeats;
      }
      strip.partial = sums + (row - first_row) * sum_stride;
      // Finished sums go back to the top of the scratch, which is warm and no longer needed.
      strip.out = is_last && direct ? out.row<float>(row) + step.column : sums + (row - unfinished_row) * sum_stride;
      strip.left_bounds = left_bounds == nullptr ? nullptr : left_bounds + index;
      if (ahead != nullptr) ahead->fetch_share();
      halves ? halves->multiply(strip) : multiply_(strip);
      strip.advance_prefetch();
      strip.destination = strip.destination.from(strip.all_rows(), 0);
      for (simd::OutputStep& output_step : steps) output_step.data += strip.all_rows() * output_step.row_stride;
      row += strip.all_rows();

      const int64_t ready = row - unfinished_row;
      if (is_last && !direct && (row == end_row || (ready >= 16 && ready * step.columns >= kEpilogueElements))) {
        epilogue_.rest().run(context, {band.batch * shape_.rows + unfinished_row, ready, step.column, step.columns},
                             tile_of(sums, sum_stride));
        unfinished_row = row;
      }
    }
  }

  const Rows& left_;
  const RightPanels& right_;
  const Epilogue& epilogue_;
  const ProductShape& shape_;
  std::optional<HalfPanels> halves_;
  const simd::PairKernels* pairs_ = shape_.is_paired ? trusted_pair_kernels() : nullptr;
  bool looks_ahead_ = right_.is_packed_from_memory() && shape_.rows >= kFewestLookingRows;
  bool is_depthwise_;
  simd::MultiplyStrip multiply_;
  std::vector<DepthBlock> depth_blocks_;
};

template <class Rows>
class Product {
 public:
  explicit Product(ProductParts<Rows> parts) : parts_(std::move(parts)), whole_(parts_) {
    if (SkippingProduct<Rows>::suits(parts_)) skipping_.emplace(parts_);
  }
  Product(const Product&) = delete;
  Product& operator=(const Product&) = delete;

  void run(const EngineContext& context) {
    const float density = skipping_ ? skipping_->density(context) : 1;
    const bool is_raced = skipping_ && density <= SkippingRace::kMostDensity;
    const bool skips = is_raced && race_.skips(density);
    TaskClock clock(is_raced);
    skips ? skipping_->run(context, clock) : whole_.run(context, clock);
    if (is_raced) race_.record(skips, density, clock.ticks());
  }

 private:
  ProductParts<Rows> parts_;
  WholeProduct<Rows> whole_;
  std::optional<SkippingProduct<Rows>> skipping_;
  SkippingRace race_;
};

template <class Instruction, class Rows>
Routine prepare_product(const Instruction& instruction, Rows left, bool is_depthwise = false) {
  const auto product = std::make_shared<Product<Rows>>(ProductParts<Rows>(instruction, std::move(left), is_depthwise));
  return [product](const EngineContext& context) { product->run(context); };
}

}  // namespace

Routine prepare_routine(const isa::Matmul& instruction) {
  return prepare_product(instruction, MatrixRows(instruction.a));
}

Routine prepare_routine(const isa::ScaledMatmul& instruction) {
  if (instruction.a.sizes[0] <= simd::kCodedRows) return prepare_few_rows(instruction);
  return prepare_product(instruction, MatrixRows(instruction.a));
}

Routine prepare_routine(const isa::Convolution& instruction) {
  if (std::optional<Routine> groups = prepare_small_groups(instruction)) return std::move(*groups);
  if (std::optional<Routine> narrow = prepare_narrow_convolution(instruction)) return std::move(*narrow);
  if (std::optional<Routine> depthwise = prepare_depthwise(instruction)) return std::move(*depthwise);
  if (std::optional<isa::Operand> pixels = as_matrix(instruction)) {
    return prepare_product(instruction, MatrixRows(std::move(*pixels)));
  }
  return prepare_product(instruction, WindowRows(instruction), instruction.depthwise);
}

}  // namespace npu
