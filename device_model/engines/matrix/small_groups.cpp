#include "device_model/engines/matrix/small_groups.h"

#include <atomic>
#include <utility>

namespace npu {

bool join_groups(std::vector<isa::Operand>& operands) {
  for (isa::Operand& operand : operands) {
    if (operand.strides[0] != operand.sizes[2] * operand.strides[2]) return false;
    operand.sizes[2] *= std::exchange(operand.sizes[0], 1);
    operand.strides[0] = 0;
  }
  return true;
}

GroupPieces::GroupPieces(const isa::Operand& image, const isa::Window& window, int64_t out_height, int64_t out_width,
                         int64_t staged_pixel_bytes)
    : image_(image), window_(window), out_height_(out_height), out_width_(out_width) {
  constexpr int64_t kStagedBytes = 160 << 10;
  constexpr int64_t kMostRows = 192;
  width_ = ceil_div(out_width, ceil_div(out_width, kMostRows));
  pitch_ = read_by(window.x, width_);
  while (width_ == out_width && lines_ < out_height && (lines_ + 1) * width_ <= kMostRows &&
         read_by(window.y, lines_ + 1) * pitch_ * staged_pixel_bytes <= kStagedBytes) {
    ++lines_;
  }
}

int64_t GroupPieces::place_of_row(int64_t row) const {
  const int64_t line = quotient(row, width_);
  return line * window_.y.stride * pitch_ + (row - line * width_) * window_.x.stride;
}

int64_t GroupPieces::place_of_tap(int64_t tap) const {
  const int64_t line = quotient(tap, window_.x.size);
  return line * window_.y.dilation * pitch_ + (tap - line * window_.x.size) * window_.x.dilation;
}

void GroupPieces::run(ThreadPool& pool, const std::function<void(const Task&)>& run_task) const {
  constexpr int64_t kGroupTasksPerThread = 6;
  constexpr int64_t kLeastTaskRows = 48;
  static std::atomic<uint64_t> runs = 0;
  const uint64_t run = ++runs;
  const int64_t threads = pool.threads();
  const int64_t lines = image_.sizes[0] * out_height_;
  const int64_t across = ceil_div(image_.sizes[3], kColumns);
  const int64_t wanted =
      std::min(ceil_div(kGroupTasksPerThread * threads, across), lines * out_width_ / kLeastTaskRows);
  // Each thread takes the lines that the layers before and after give it.
  const int64_t down = threads == 1 || wanted <= 1 ? 1 : std::min(lines, round_up(wanted, threads));
  pool.run(down * across, [&](int64_t index) {
    const int64_t band = quotient(index, across);
    const int64_t column = (index - band * across) * kColumns;
    run_task({run, quotient(lines * band, down), quotient(lines * (band + 1), down), column,
              std::min(kColumns, image_.sizes[3] - column)});
  });
}

}  // namespace npu
