#include <algorithm>
#include <cstring>
#include <utility>

#include "device_model/engines/host/scratch.h"
#include "device_model/engines/host/vector_routines.h"
#include "device_model/engines/matrix/epilogue.h"
#include "device_model/engines/matrix/product/right_panels.h"
#include "device_model/engines/matrix/small_groups.h"

namespace npu {
namespace {

using isa::kPanelColumns;
using simd::kStripRows;

class SmallFloatGroups {
 public:
  explicit SmallFloatGroups(const isa::Convolution& joined)
      : image_(joined.image),
        weights_(joined),
        epilogue_(joined.epilogue, joined.inputs, joined.outputs),
        pieces_(joined, kPitch * sizeof(float)),
        taps_(joined.window.taps()),
        size_(image_.sizes[3] / joined.weights.sizes[0]) {}

  void operator()(const EngineContext& context) const {
    pieces_.run(context.pool, [&](const WindowPieces::Task& task) { run(context, task); });
  }

 private:
  static constexpr int64_t kPitch = WindowPieces::kColumns;

  void run(const EngineContext& context, const WindowPieces::Task& task) const {
    thread_local Scratch floats;
    thread_local Scratch pointers;
    thread_local uint64_t pointed_run = 0;
    const int64_t depth = taps_ * size_;
    auto* const panels = floats.get<float>((depth + pieces_.staged_pixels() + pieces_.most_rows()) * kPitch);
    float* const staged = panels + depth * kPitch;
    float* const sums = staged + pieces_.staged_pixels() * kPitch;
    auto* const table = pointers.get<const float*>(round_up(pieces_.most_rows(), kStripRows) * taps_);
    if (std::exchange(pointed_run, task.run) != task.run) point(staged, table);
    pack(context, task, panels);

    const float* const image = context.start<float>(image_) + task.column;
    const auto copy = [&](int64_t place, int64_t count, int64_t offset) {
      copy_tile(tile_of(image + offset, image_.strides[2]), tile_of(staged + place * kPitch, kPitch), count,
                task.columns, sizeof(float));
    };
    const auto pad = [&](int64_t place, int64_t count) { std::fill_n(staged + place * kPitch, count * kPitch, 0.0F); };
    const std::optional<isa::Operand>& direct = epilogue_.direct_output();
    simd::Strip strip{.columns = task.columns,
                      .segments = taps_,
                      .depth = size_,
                      .panels = panels,
                      .panel_stride = depth * kPanelColumns,
                      .out_stride = direct ? direct->strides[1] : kPitch};
    pieces_.for_each_piece(task, [&](const WindowPieces::Piece& piece) {
      pieces_.stage(piece, copy, pad);
      std::array<simd::OutputStep, Epilogue::kMaxOutputSteps> storage;
      const std::span steps = epilogue_.bind(context, 0, piece.row, task.column, storage);
      strip.steps = steps;
      strip.out = direct ? context.start<float>(*direct) + piece.row * strip.out_stride + task.column : sums;
      for (int64_t row = 0; row < piece.rows; row += kStripRows, strip.out += kStripRows * strip.out_stride) {
        strip.rows = static_cast<int>(std::min<int64_t>(kStripRows, piece.rows - row));
        strip.left = table + row * taps_;
        multiply_(strip);
        for (simd::OutputStep& step : steps) step.data += kStripRows * step.row_stride;
      }
      if (!direct)
        epilogue_.rest().run(context, {piece.row, piece.rows, task.column, task.columns}, tile_of(sums, kPitch));
    });
  }

  void point(const float* staged, const float** table) const {
    for (int64_t row = 0; row < pieces_.most_rows(); ++row) {
      table[row / kStripRows * kStripRows * taps_ + row % kStripRows] = staged + pieces_.place_of_row(row) * kPitch;
    }
    for (int64_t tap = 1; tap < taps_; ++tap) {
      const int64_t distance = pieces_.place_of_tap(tap) * kPitch;
      for (int64_t row = 0; row < pieces_.most_rows(); ++row) {
        const float** const first = table + row / kStripRows * kStripRows * taps_ + row % kStripRows;
        first[tap * kStripRows] = *first + distance;
      }
    }
  }

  // Puts the task's groups side by side in panels.
  void pack(const EngineContext& context, const WindowPieces::Task& task, float* panels) const {
    const int64_t depth = taps_ * size_;
    for (int64_t column = 0; column < task.columns; column += size_) {
      const float* const from =
          weights_.floats(context, {quotient(task.column + column, size_), 0, depth, 0, size_}).panels;
      float* const to = panels + column / kPanelColumns * depth * kPanelColumns + column % kPanelColumns;
      for (int64_t part = 0; part < size_; part += 4) {
        for (int64_t at = part; at < depth * kPanelColumns; at += kPanelColumns)
          std::memcpy(to + at, from + at, 4 * sizeof(float));
      }
    }
  }

  isa::Operand image_;
  RightPanels weights_;
  Epilogue epilogue_;
  WindowPieces pieces_;
  int64_t taps_;
  int64_t size_;  // Of a group.
  simd::MultiplyStrip multiply_ = simd::grouped_strip();
};

}  // namespace

std::optional<Routine> prepare_small_groups(const isa::Convolution& convolution) {
  const std::optional<isa::Convolution> joined = with_joined_groups(convolution);
  return joined ? std::optional<Routine>(SmallFloatGroups(*joined)) : std::nullopt;
}

}  // namespace npu
