// Each quad of a pixel is staged once for every filter of its group. The depthwise kernel then takes it as one more
// tap.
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

class SmallByteGroups {
 public:
  SmallByteGroups(const isa::IntegerConvolution& joined, Routine general)
      : fields_(joined),
        general_(std::move(general)),
        epilogue_(joined.epilogue, joined.inputs, joined.outputs),
        reading_(joined, kernels_),
        size_(joined.image.sizes[3] / joined.weights.sizes[0]),
        quads_(size_ / 4),
        taps_(joined.window.taps() * quads_),
        pieces_(joined, size_ * kPitch) {}

  void operator()(const EngineContext& context) const {
    const int32_t* zeros = context.start<int32_t>(fields_.zeros);
    int32_t any_zero = 0;
    for (int64_t group = 0; group < fields_.weights.sizes[0]; ++group, zeros += kPanelColumns) {
      any_zero = std::accumulate(zeros, zeros + size_, any_zero, std::bit_or());
    }
    if (any_zero != 0) return general_(context);
    pieces_.run(context.pool, [&](const WindowPieces::Task& task) { run(context, task); });
  }

 private:
  static constexpr int64_t kPitch = WindowPieces::kColumns;

  void run(const EngineContext& context, const WindowPieces::Task& task) const {
    thread_local Scratch numbers;
    thread_local Scratch pointers;
    thread_local uint64_t pointed_run = 0;
    const int64_t most_rows = round_up(pieces_.most_rows(), simd::kDepthwiseRows);
    const int64_t pixel_quads = quads_ * kPitch;
    auto* const first = numbers.get<int32_t>((1 + taps_ + most_rows) * kPitch + pieces_.staged_pixels() * pixel_quads);
    int32_t* const weights = first + kPitch;
    int32_t* const sums = weights + taps_ * kPitch;
    int32_t* const staged = sums + most_rows * kPitch;
    auto* const table = pointers.get<const int32_t*>(taps_ * most_rows);
    if (std::exchange(pointed_run, task.run) != task.run) point(staged, table, most_rows);
    pack(context, task, first, weights);

    const uint8_t* const image = context.start<uint8_t>(fields_.image) + task.column;
    const auto copy = [&](int64_t place, int64_t count, int64_t offset) {
      spread_({image + offset, count, fields_.image.strides[2], task.columns, size_, reading_.flip,
               staged + place * pixel_quads, kPitch});
    };
    const auto pad = [&](int64_t place, int64_t count) {
      std::memset(staged + place * pixel_quads, reading_.zero, count * pixel_quads * sizeof(int32_t));
    };
    pieces_.for_each_piece(task, [&](const WindowPieces::Piece& piece) {
      pieces_.stage(piece, copy, pad);
      kernels_.depthwise({round_up(piece.rows, simd::kDepthwiseRows), round_up(task.columns, kPanelColumns), taps_,
                          table, most_rows, weights, first, sums});
      epilogue_.run(context, 0, piece.row, piece.rows, task.column, task.columns, sums);
    });
  }

  void point(const int32_t* staged, const int32_t** table, int64_t most_rows) const {
    pieces_.point(staged, quads_ * kPitch, taps_, most_rows, table,
                  [&](int64_t tap) { return (pieces_.place_of_tap(tap / quads_) * quads_ + tap % quads_) * kPitch; });
  }

  // Puts the task's groups side by side, with what their sums start from.
  void pack(const EngineContext& context, const WindowPieces::Task& task, int32_t* first, int32_t* weights) const {
    const int64_t stride = round_up(task.columns, kPanelColumns);
    const int64_t zero = reading_.zero;
    for (int64_t column = 0; column < task.columns; column += size_) {
      const int64_t group = quotient(task.column + column, size_);
      const int32_t* const totals = context.start<int32_t>(fields_.totals) + group * kPanelColumns;
      std::transform(totals, totals + size_, first + column,
                     [=](int32_t total) { return static_cast<int32_t>(-zero * total); });
      const int8_t* const panel = context.start<int8_t>(fields_.weights) + 4 * group * taps_ * kPanelColumns;
      for (int64_t part = 0; part < size_; part += 4) {
        for (int64_t tap = 0; tap < taps_; ++tap) {
          std::memcpy(weights + tap * stride + column + part, panel + 4 * (tap * kPanelColumns + part),
                      4 * sizeof(int32_t));
        }
      }
    }
  }

  isa::IntegerConvolution fields_;
  Routine general_;
  IntegerEpilogue epilogue_;
  simd::ByteKernels kernels_ = simd::byte_kernels();
  simd::SpreadGroups spread_ = simd::spread_groups();
  ByteReading reading_;
  int64_t size_;   // Of a group.
  int64_t quads_;  // Of a group.
  int64_t taps_;   // One for each of those in each tap of the window.
  WindowPieces pieces_;
};

}  // namespace

Routine prepare_small_groups(const isa::IntegerConvolution& convolution, Routine general) {
  const std::optional<isa::IntegerConvolution> joined = with_joined_groups(convolution);
  return joined ? SmallByteGroups(*joined, std::move(general)) : std::move(general);
}

}  // namespace npu
