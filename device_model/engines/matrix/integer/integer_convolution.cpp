// The integer half of the matrix engine. A task is a band of rows by a block of columns, summed in one go.
#include <algorithm>
#include <atomic>
#include <numeric>

#include "device_model/engines/matrix/integer/clipped_rows.h"
#include "device_model/engines/matrix/integer/crossed_rows.h"
#include "device_model/engines/matrix/integer/dot_rows.h"
#include "device_model/engines/matrix/integer/few_byte_filters.h"
#include "device_model/engines/matrix/integer/integer_epilogue.h"
#include "device_model/engines/matrix/integer/integer_winograd.h"
#include "device_model/engines/matrix/small_groups.h"

namespace npu {
namespace {

using isa::kPanelColumns;
using simd::kStripRows;

constexpr int64_t kTileColumns = simd::kPrefetchColumns;
constexpr int64_t kMaxColumns = 256;
// A task's weights stay in L2, beside its left rows and the weights that are being prefetched.
constexpr int64_t kWeightBlockBytes = 160 << 10;
constexpr int64_t kMaxBandStrips = 128;
constexpr int64_t kTasksPerThread = 12;
constexpr int64_t kMinTaskProducts = 512 << 10;
// Reading a weight takes about as long as multiplying this many rows by it.
constexpr int64_t kRowsPerRead = 16;
constexpr int64_t kMinStrips = 8;
// Fewer rows than this do not repay the widening of the weights.
constexpr int64_t kFewestCrossedRows = 5;
// Fewer filters are quicker one by one than by Winograd's transform.
constexpr int64_t kFewestTiledFilters = 3;

template <class Rows>
class IntegerProduct {
 public:
  IntegerProduct(const isa::IntegerConvolution& instruction, const simd::ByteKernels& kernels)
      : weights_(instruction.weights),
        zeros_(instruction.zeros),
        totals_(instruction.totals),
        windows_(instruction),
        plan_(instruction, kernels),
        epilogue_(instruction.epilogue, instruction.inputs, instruction.outputs),
        groups_(instruction.outputs[0].sizes[0]),
        rows_(instruction.outputs[0].sizes[1]),
        columns_(instruction.outputs[0].sizes[2]),
        depth_(instruction.window.taps() * (instruction.image.sizes[3] / groups_)) {}

  void operator()(const EngineContext& context) const {
    const int64_t threads = context.pool.threads();
    const int64_t strips = ceil_div(rows_, kStripRows);
    const int64_t sums = groups_ * std::max(rows_, kRowsPerRead) * columns_;
    const int64_t wanted =
        threads == 1 ? 1 : std::min(kTasksPerThread * threads, ceil_div(sums, ceil_div(kMinTaskProducts, depth_)));
    const int64_t most_down = std::max<int64_t>(1, strips / kMinStrips);
    const int64_t depth_bytes = depth_ * Rows::kElementBytes;
    int64_t width =
        std::clamp(kWeightBlockBytes / depth_bytes / kTileColumns * kTileColumns, kTileColumns, kMaxColumns);
    while (width > kTileColumns && groups_ * most_down * ceil_div(columns_, width) < wanted) {
      width = round_up(width / 2, kTileColumns);
    }
    const int64_t across = ceil_div(columns_, width);
    // Whole blocks of rows for each thread keep a layer's rows in the cache of the core that computes them next.
    int64_t down = std::min(most_down, ceil_div(wanted, groups_ * across));
    down = std::max(
        down, ceil_div(strips, std::clamp(Rows::kBandBytes / (kStripRows * depth_bytes), kMinStrips, kMaxBandStrips)));
    if (down > 1) down = std::min(strips, round_up(down, threads));
    static std::atomic<uint64_t> runs = 0;
    const uint64_t run = ++runs;
    context.pool.run(groups_ * down * across, [&](int64_t index) {
      // The rows of a thread's last task. Its next is most likely other columns of the same.
      thread_local Band band;
      const int64_t line = quotient(index, across);
      if (band.run != run || band.line != line) {
        const int64_t group = quotient(line, down);
        const auto row_of = [&](int64_t part) { return std::min(rows_, quotient(strips * part, down) * kStripRows); };
        const int64_t first = row_of(line - group * down);
        band.range = {group, first, row_of(line - group * down + 1) - first};
        band.rows.start(plan_, {&context, &windows_, band.range, depth_, across > 1});
        band.run = run;
        band.line = line;
      }
      const int64_t column = (index - line * across) * width;
      multiply(context, band, column, std::min(width, columns_ - column));
    });
  }

 private:
  struct Band {
    uint64_t run = 0;
    int64_t line = 0;
    IntegerWindows::Range range{};
    Rows rows;
    Scratch sums;
  };

  void multiply(const EngineContext& context, Band& band, int64_t column, int64_t columns) const {
    const int64_t first = band.range.group * round_up(columns_, kPanelColumns) + column;
    const int64_t column_bytes = round_up(depth_, 4);
    simd::ByteColumns right{round_up(columns, kPanelColumns), context.start<int8_t>(weights_) + first * column_bytes,
                            context.start<int32_t>(zeros_) + first, context.start<int32_t>(totals_) + first,
                            plan_.left_zero};
    const bool has_zeros = std::reduce(right.zeros, right.zeros + columns, 0, std::bit_or()) != 0;
    // The strips share the fetching of the next columns' weights.
    const int64_t strips = ceil_div(band.range.count, kStripRows);
    const int64_t share_bytes = quotient(right.count * column_bytes, strips);
    right.ahead_step_bytes = quotient(4 * kTileColumns + strips - 1, strips);

    const int64_t batch_strips = quotient(Rows::kBatchSums / kStripRows + right.count - 1, right.count);
    right.out = band.sums.template get<int32_t>(batch_strips * kStripRows * right.count);
    for (int64_t strip = 0, row = 0; strip < strips; strip += batch_strips) {
      const int64_t end = band.rows.first_row_of(std::min(strips, strip + batch_strips));
      right.ahead = right.panels + right.count * column_bytes + strip * share_bytes;
      band.rows.multiply(row, end - row, right, has_zeros);
      epilogue_.run(context, band.range.group, band.range.first + row, end - row, column, columns, right.out);
      row = end;
    }
  }

  isa::Operand weights_;
  isa::Operand zeros_;
  isa::Operand totals_;
  IntegerWindows windows_;
  typename Rows::Plan plan_;
  IntegerEpilogue epilogue_;
  int64_t groups_;
  int64_t rows_;
  int64_t columns_;
  int64_t depth_;
};

Routine prepare_by_group(const isa::IntegerConvolution& instruction) {
  const simd::ByteKernels& kernels = simd::byte_kernels();
  if (kernels.multiply != nullptr)
    return prepare_few_filters(instruction, IntegerProduct<DotRows>(instruction, kernels));
  const bool crosses =
      kernels.needs == HostFeature::kOneMultiplier && instruction.outputs[0].sizes[1] >= kFewestCrossedRows;
  Routine direct = crosses ? Routine(IntegerProduct<CrossedRows>(instruction, kernels))
                           : Routine(IntegerProduct<ClippedRows>(instruction, kernels));
  if (!repays_integer_winograd(instruction)) return prepare_few_filters(instruction, std::move(direct));
  Routine tiled = prepare_integer_winograd(instruction, std::move(direct));
  const bool has_very_few = instruction.outputs[0].sizes[2] < kFewestTiledFilters;
  return has_very_few ? prepare_few_filters(instruction, std::move(tiled)) : std::move(tiled);
}

}  // namespace

Routine prepare_routine(const isa::IntegerConvolution& instruction) {
  return prepare_small_groups(instruction, prepare_by_group(instruction));
}

}  // namespace npu
