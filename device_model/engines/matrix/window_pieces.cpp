#include "device_model/engines/matrix/window_pieces.h"

#include <atomic>

namespace npu {

bool WindowPieces::suits(const isa::Window& window) {
  const auto is_near = [](const isa::WindowAxis& axis) { return axis.stride <= 2 && axis.size * axis.dilation < 16; };
  return is_near(window.y) && is_near(window.x);
}

WindowPieces::WindowPieces(const isa::Operand& image, const isa::Window& window, int64_t out_height, int64_t out_width,
                           int64_t columns, int64_t staged_pixel_bytes)
    : image_(image), window_(window), out_height_(out_height), out_width_(out_width), columns_(columns) {
  constexpr int64_t kStagedBytes = 160 << 10;
  constexpr int64_t kMostRows = 192;
  width_ = ceil_div(out_width, ceil_div(out_width, kMostRows));
  pitch_ = read_by(window.x, width_);
  while (width_ == out_width && lines_ < out_height && (lines_ + 1) * width_ <= kMostRows &&
         read_by(window.y, lines_ + 1) * pitch_ * staged_pixel_bytes <= kStagedBytes) {
    ++lines_;
  }
}

int64_t WindowPieces::place_of_row(int64_t row) const {
  const int64_t line = quotient(row, width_);
  return line * window_.y.stride * pitch_ + (row - line * width_) * window_.x.stride;
}

int64_t WindowPieces::place_of_tap(int64_t tap) const {
  const int64_t line = quotient(tap, window_.x.size);
  return line * window_.y.dilation * pitch_ + (tap - line * window_.x.size) * window_.x.dilation;
}

void WindowPieces::run(ThreadPool& pool, const std::function<void(const Task&)>& run_task) const {
  constexpr int64_t kPieceTasksPerThread = 6;
  constexpr int64_t kLeastTaskRows = 48;
  static std::atomic<uint64_t> runs = 0;
  const uint64_t run = ++runs;
  const int64_t threads = pool.threads();
  const int64_t lines = image_.sizes[0] * out_height_;
  const int64_t across = ceil_div(columns_, kColumns);
  const int64_t wanted =
      std::min(ceil_div(kPieceTasksPerThread * threads, across), lines * out_width_ / kLeastTaskRows);
  // Each thread takes the lines that the layers before and after give it.
  const int64_t down = threads == 1 || wanted <= 1 ? 1 : std::min(lines, round_up(wanted, threads));
  pool.run(down * across, [&](int64_t index) {
    const int64_t band = quotient(index, across);
    const int64_t column = (index - band * across) * kColumns;
    run_task({run, quotient(lines * band, down), quotient(lines * (band + 1), down), column,
              std::min(kColumns, columns_ - column)});
  });
}

}  // namespace npu
