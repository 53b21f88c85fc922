// The lanes of a vector run along a line of the window, and not across the filters. The depthwise kernel takes each
// sixteen quads of a line as a tap, for one filter at a time, and the lanes are added up at the end.
#include "device_model/engines/matrix/integer/few_byte_filters.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "device_model/engines/host/scratch.h"
#include "device_model/engines/matrix/integer/byte_reading.h"
#include "device_model/engines/matrix/integer/integer_epilogue.h"
#include "device_model/engines/matrix/small_groups.h"

namespace npu {
namespace {

using isa::kPanelColumns;

constexpr int64_t kMostFewFilters = 4;

class FewByteFilters {
 public:
  FewByteFilters(const isa::IntegerConvolution& convolution, Routine general)
      : fields_(convolution),
        general_(std::move(general)),
        epilogue_(convolution.epilogue, convolution.inputs, convolution.outputs),
        reading_(convolution, kernels_),
        filters_(convolution.outputs[0].sizes[2]),
        pixel_quads_(convolution.image.sizes[3] / 4),
        line_quads_(convolution.window.x.size * pixel_quads_),
        line_taps_(ceil_div(line_quads_, kPanelColumns)),
        taps_(convolution.window.y.size * line_taps_),
        pieces_(convolution, 4 * pixel_quads_) {}

  void operator()(const EngineContext& context) const {
    const int32_t* const zeros = context.start<int32_t>(fields_.zeros);
    if (std::reduce(zeros, zeros + filters_, 0, std::bit_or()) != 0) return general_(context);
    pieces_.run(context.pool, [&](const WindowPieces::Task& task) { run(context, task); });
  }

 private:
  void run(const EngineContext& context, const WindowPieces::Task& task) const {
    thread_local Scratch numbers;
    thread_local Scratch pointers;
    thread_local uint64_t prepared_run = 0;
    const int64_t most_rows = round_up(pieces_.most_rows(), simd::kDepthwiseRows);
    // A line's last tap may read past the staged pixels.
    auto* const weights = numbers.get<int32_t>((filters_ * taps_ + 2 * most_rows + 1) * kPanelColumns +
                                               pieces_.staged_pixels() * pixel_quads_);
    int32_t* const lanes = weights + filters_ * taps_ * kPanelColumns;
    int32_t* const sums = lanes + most_rows * kPanelColumns;
    int32_t* const staged = sums + most_rows * kPanelColumns;
    auto* const table = pointers.get<const int32_t*>(taps_ * most_rows);
    if (std::exchange(prepared_run, task.run) != task.run) {
      point(staged, table, most_rows);
      pack(context, weights);
    }
    static constexpr std::array<int32_t, kPanelColumns> kNothing{};
    pieces_.for_each_piece(task, [&](const WindowPieces::Piece& piece) {
      stage(context, piece, staged);
      for (int64_t filter = 0; filter < filters_; ++filter) {
        kernels_.depthwise({round_up(piece.rows, simd::kDepthwiseRows), kPanelColumns, taps_, table, most_rows,
                            weights + filter * taps_ * kPanelColumns, kNothing.data(), lanes});
        const auto first =
            static_cast<uint32_t>(-int64_t{reading_.zero} * context.start<int32_t>(fields_.totals)[filter]);
        for (int64_t at = 0; at < piece.rows * kPanelColumns; at += kPanelColumns) {
          sums[at + filter] = static_cast<int32_t>(first + std::accumulate(lanes + at, lanes + at + kPanelColumns, 0));
        }
      }
      epilogue_.run(context, 0, piece.row, piece.rows, 0, filters_, sums);
    });
  }

  void stage(const EngineContext& context, const WindowPieces::Piece& piece, int32_t* staged) const {
    const int64_t bytes = 4 * pixel_quads_;
    const int64_t stride = fields_.image.strides[2];
    const auto copy = [&](int64_t place, int64_t count, int64_t offset) {
      const uint8_t* from = context.start<uint8_t>(fields_.image) + offset;
      auto* to = reinterpret_cast<uint8_t*>(staged + place * pixel_quads_);
      const int64_t run = stride == bytes ? std::exchange(count, 1) * bytes : bytes;
      for (; count > 0; --count, from += stride) {
        to = std::transform(from, from + run, to, [flip = reading_.flip](uint8_t byte) { return byte ^ flip; });
      }
    };
    pieces_.stage(piece, copy, [&](int64_t place, int64_t count) {
      std::memset(staged + place * pixel_quads_, reading_.zero, count * bytes);
    });
  }

  void point(const int32_t* staged, const int32_t** table, int64_t most_rows) const {
    pieces_.point(staged, pixel_quads_, taps_, most_rows, table, [&](int64_t tap) {
      return pieces_.place_of_tap(tap / line_taps_ * fields_.window.x.size) * pixel_quads_ +
             tap % line_taps_ * kPanelColumns;
    });
  }

  // Each filter by itself, with zeros after each line up to a whole tap.
  void pack(const EngineContext& context, int32_t* weights) const {
    std::fill_n(weights, filters_ * taps_ * kPanelColumns, 0);
    for (int64_t filter = 0; filter < filters_; ++filter) {
      const int8_t* from = context.start<int8_t>(fields_.weights) + 4 * filter;
      for (int64_t line = 0; line < fields_.window.y.size; ++line, weights += line_taps_ * kPanelColumns) {
        for (int64_t quad = 0; quad < line_quads_; ++quad, from += 4 * kPanelColumns) {
          std::memcpy(weights + quad, from, sizeof(int32_t));
        }
      }
    }
  }

  isa::IntegerConvolution fields_;
  Routine general_;
  IntegerEpilogue epilogue_;
  simd::ByteKernels kernels_ = simd::byte_kernels();
  ByteReading reading_;
  int64_t filters_;
  int64_t pixel_quads_;
  int64_t line_quads_;  // Of the window, as the next is.
  int64_t line_taps_;
  int64_t taps_;
  WindowPieces pieces_;
};

}  // namespace

Routine prepare_few_filters(const isa::IntegerConvolution& convolution, Routine general) {
  const auto& [down, across] = convolution.window;
  const Dims& sizes = convolution.outputs[0].sizes;
  const int64_t channels = convolution.image.sizes[3];
  const int64_t line_quads = across.size * channels / 4;
  // Adding up the lanes takes about as long as two taps.
  const int64_t steps = sizes[2] * (down.size * ceil_div(line_quads, kPanelColumns) + 2);
  const bool suits = sizes[0] == 1 && sizes[2] <= kMostFewFilters && channels % 4 == 0 && across.dilation == 1 &&
                     convolution.out_width >= kPanelColumns && WindowPieces::suits(convolution.window) &&
                     2 * steps <= down.size * line_quads;
  return suits ? FewByteFilters(convolution, std::move(general)) : std::move(general);
}

}  // namespace npu
