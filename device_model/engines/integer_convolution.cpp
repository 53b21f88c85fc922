// The integer half of the matrix engine. Each strip's windows are copied side by side, and summed in one go.
#include <algorithm>
#include <cstring>

#include "device_model/engines/scratch.h"
#include "device_model/engines/simd/integer_kernels.h"
#include "device_model/engines/vector_interpreter.h"

namespace npu {
namespace {

using isa::kPanelColumns;
using simd::kStripRows;

constexpr int64_t kTileColumns = 64;
constexpr int64_t kMaxColumns = 256;
// A task's weights stay in L2, beside those that are being prefetched.
constexpr int64_t kWeightBlockBytes = 160 << 10;
constexpr int64_t kEpilogueElements = 1536;
constexpr int64_t kTasksPerThread = 12;
constexpr int64_t kMinTaskProducts = 512 << 10;
constexpr int64_t kMinStrips = 8;
// With a zero point from here on, pixels are smaller as signed bytes.
constexpr int64_t kSignedFrom = 100;

class IntegerProduct {
 public:
  explicit IntegerProduct(const isa::IntegerConvolution& instruction)
      : fields_(instruction),
        epilogue_(instruction.epilogue, instruction.inputs, instruction.outputs, 1),
        groups_(instruction.outputs[0].sizes[0]),
        rows_(instruction.outputs[0].sizes[1]),
        columns_(instruction.outputs[0].sizes[2]),
        channels_(instruction.image.sizes[3] / groups_),
        depth_(instruction.window.taps() * channels_),
        joins_taps_(instruction.window.x.dilation == 1 && instruction.image.strides[2] == channels_) {
    const int64_t offset = instruction.image.dtype == DType::kI8 ? 128 : 0;
    const bool is_signed = instruction.zero_point + offset >= kSignedFrom;
    multiply_ = simd::multiply_bytes(is_signed);
    blank_.quads = instruction.weights.sizes[2];
    // An odd number of cache lines keeps the rows from sharing cache sets.
    blank_.left_stride = round_up(blank_.quads, 16) | 16;
    blank_.flip = offset ^ (is_signed ? 128 : 0);
    blank_.left_zero = static_cast<int32_t>(instruction.zero_point + offset - (is_signed ? 128 : 0));
  }

  void operator()(const EngineContext& context) const {
    const int64_t strips = ceil_div(rows_, kStripRows);
    const int64_t wanted = context.pool.threads() == 1
                               ? 1
                               : std::min(kTasksPerThread * context.pool.threads(),
                                          ceil_div(groups_ * rows_ * columns_, ceil_div(kMinTaskProducts, depth_)));
    const int64_t most_down = std::max<int64_t>(1, strips / kMinStrips);
    int64_t width = std::clamp(kWeightBlockBytes / depth_ / kTileColumns * kTileColumns, kTileColumns, kMaxColumns);
    while (width > kTileColumns && groups_ * most_down * ceil_div(columns_, width) < wanted) {
      width = round_up(width / 2, kTileColumns);
    }
    const int64_t across = ceil_div(columns_, width);
    // Whole blocks of rows for each thread keep a layer's rows in the cache of the core that computes them next.
    int64_t down = std::min(most_down, ceil_div(wanted, groups_ * across));
    if (down > 1) down = std::min(strips, round_up(down, context.pool.threads()));
    context.pool.run(groups_ * down * across, [&](int64_t index) {
      const int64_t band = index / across % down;
      const int64_t column = index % across * width;
      run(context, index / across / down, strips * band / down * kStripRows,
          std::min(rows_, strips * (band + 1) / down * kStripRows), column, std::min(width, columns_ - column));
    });
  }

 private:
  void run(const EngineContext& context, int64_t group, int64_t first_row, int64_t end_row, int64_t column,
           int64_t columns) const {
    thread_local Scratch scratch;
    simd::ByteStrip strip = blank_;
    strip.columns = round_up(columns, kPanelColumns);
    const int64_t batch_rows = round_up(ceil_div(kEpilogueElements, strip.columns), kStripRows);
    const int64_t left_quads = 2 * kStripRows * strip.left_stride;
    strip.left = scratch.get<int32_t>(left_quads + batch_rows * strip.columns + strip.quads + 16);
    int32_t* const sums = strip.left + left_quads;
    strip.spare_quads = sums + batch_rows * strip.columns;

    const int64_t first_column = group * round_up(columns_, kPanelColumns) + column;
    strip.panels = context.start<int8_t>(fields_.weights) + first_column * strip.quads * 4;
    strip.zeros = context.start<int32_t>(fields_.zeros) + first_column;
    strip.totals = context.start<int32_t>(fields_.totals) + first_column;
    // The thread will most likely take the next columns after these. Its strips share the fetching of their weights.
    const int64_t block_bytes = strip.columns * strip.quads * 4;
    const int64_t sharers = std::max<int64_t>(4, ceil_div(end_row - first_row, kStripRows));
    strip.ahead = strip.panels + block_bytes;
    strip.ahead_step_bytes = ceil_div(4 * kTileColumns, sharers);

    const std::byte* const image = context.start(fields_.image) + group * channels_;
    Place place{first_row / fields_.out_width / fields_.out_height, first_row / fields_.out_width % fields_.out_height,
                first_row % fields_.out_width};
    for (int64_t row = first_row; row < end_row; row += batch_rows) {
      const int64_t rows = std::min(batch_rows, end_row - row);
      for (int64_t done = 0; done < rows; done += kStripRows, strip.ahead += block_bytes / sharers) {
        strip.rows = static_cast<int>(std::min<int64_t>(kStripRows, rows - done));
        strip.out = sums + done * strip.columns;
        for (int next = 0; next < strip.rows; ++next, advance(place)) {
          copy_window(image, place, reinterpret_cast<std::byte*>(strip.left + next * strip.left_stride));
        }
        multiply_(strip);
      }
      epilogue_.run(context, {group * rows_ + row, rows, column, columns}, tile_of(sums, strip.columns));
    }
  }

  struct Place {
    int64_t image;
    int64_t y;
    int64_t x;
  };

  void advance(Place& place) const {
    if (++place.x < fields_.out_width) return;
    place.x = 0;
    if (++place.y < fields_.out_height) return;
    place.y = 0;
    ++place.image;
  }

  void copy_window(const std::byte* images, const Place& place, std::byte* to) const {
    const auto& [down, across] = fields_.window;
    const Dims& sizes = fields_.image.sizes;
    const Dims& strides = fields_.image.strides;
    for (int64_t tap_y = 0; tap_y < down.size; ++tap_y) {
      const int64_t y = down.source(place.y, tap_y);
      for (int64_t tap_x = 0, taps = 0; tap_x < across.size; tap_x += taps, to += taps * channels_) {
        const int64_t x = across.source(place.x, tap_x);
        const bool is_inside = y >= 0 && y < sizes[1] && x >= 0 && x < sizes[2];
        taps = is_inside && joins_taps_ ? std::min(across.size - tap_x, sizes[2] - x) : 1;
        if (is_inside) {
          std::memcpy(to, images + place.image * strides[0] + y * strides[1] + x * strides[2], taps * channels_);
        } else {
          std::memset(to, static_cast<int>(fields_.zero_point), channels_);
        }
      }
    }
    if (const int64_t spare = -depth_ & 63) std::memset(to, blank_.flip, spare);
  }

  isa::IntegerConvolution fields_;
  VectorInterpreter epilogue_;
  int64_t groups_;
  int64_t rows_;
  int64_t columns_;
  int64_t channels_;  // Of one group.
  int64_t depth_;
  bool joins_taps_;  // Whether one line of the window is one run of memory.
  simd::MultiplyBytes multiply_;
  simd::ByteStrip blank_;
};

}  // namespace

Routine prepare_routine(const isa::IntegerConvolution& instruction) { return IntegerProduct(instruction); }

}  // namespace npu
