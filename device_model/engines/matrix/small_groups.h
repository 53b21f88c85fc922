// A convolution with many small groups, as in ResNeXt and RegNet. A product for each group would leave most of a tile
// empty, so all the groups' filters are the columns of one product, in which each column reads its own group's pixels.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>

#include "device_model/engines/engine.h"

namespace npu {

// Makes the last axis of each operand run through all the groups. Returns false if the strides of one forbid it.
bool join_groups(std::vector<isa::Operand>& operands);

// The instruction with its epilogue's operands joined, if each group has 4 or 8 channels and as many filters.
template <class Instruction>
std::optional<Instruction> with_joined_groups(Instruction instruction) {
  const int64_t groups = instruction.outputs[0].sizes[0];
  const int64_t size = instruction.outputs[0].sizes[2];
  // Every pixel within a window's reach is staged, whether or not it is read.
  const auto is_near = [](const isa::WindowAxis& axis) { return axis.stride <= 2 && axis.size * axis.dilation < 16; };
  const bool suits = (size == 4 || size == 8) && groups * size >= isa::kPanelColumns &&
                     groups * size == instruction.image.sizes[3] && is_near(instruction.window.y) &&
                     is_near(instruction.window.x) &&
                     std::ranges::count(instruction.epilogue, VectorOp::kOffset, &isa::Step::op) == 0 &&
                     join_groups(instruction.outputs) && join_groups(instruction.inputs);
  return suits ? std::optional(std::move(instruction)) : std::nullopt;
}

// Cuts the output into pieces, each of some whole lines or a part of one. The pixels that a piece reads are staged in a
// rectangle, with their padding, so that the same table of pointers serves every piece.
class GroupPieces {
 public:
  static constexpr int64_t kColumns = 64;  // Of a task.

  template <class Instruction>
  GroupPieces(const Instruction& instruction, int64_t staged_pixel_bytes)
      : GroupPieces(instruction.image, instruction.window, instruction.out_height, instruction.out_width,
                    staged_pixel_bytes) {}

  struct Task {
    uint64_t run;  // Differs from that of any other run.
    int64_t first_line;
    int64_t end_line;
    int64_t column;
    int64_t columns;
  };
  struct Piece {
    int64_t image;
    int64_t top;  // Of its rectangle, in the image, as the next is.
    int64_t left;
    int64_t lines_read;
    int64_t row;  // Of the product.
    int64_t rows;
  };

  int64_t most_rows() const { return lines_ * width_; }
  int64_t staged_pixels() const { return read_by(window_.y, lines_) * pitch_; }
  // Where a row's window starts in the rectangle, and where a tap is from there.
  int64_t place_of_row(int64_t row) const;
  int64_t place_of_tap(int64_t tap) const;

  void run(ThreadPool& pool, const std::function<void(const Task&)>& run_task) const;

  void for_each_piece(const Task& task, const auto& take) const {
    for (int64_t line = task.first_line, lines = 0; line < task.end_line; line += lines) {
      const int64_t image = quotient(line, out_height_);
      const int64_t y = line - image * out_height_;
      lines = std::min({lines_, task.end_line - line, out_height_ - y});
      for (int64_t x = 0; x < out_width_; x += width_) {
        take(Piece{image, window_.y.source(y, 0), window_.x.source(x, 0), read_by(window_.y, lines),
                   line * out_width_ + x, lines * std::min(width_, out_width_ - x)});
      }
    }
  }

  // Fills the rectangle by `copy(place, count, offset)` for pixels that start at that element of the image, and by
  // `pad(place, count)` for the others.
  void stage(const Piece& piece, const auto& copy, const auto& pad) const {
    const int64_t first = std::clamp<int64_t>(-piece.left, 0, pitch_);
    const int64_t end = std::clamp(image_.sizes[2] - piece.left, first, pitch_);
    int64_t done = 0;
    for (int64_t line = 0; line < piece.lines_read && first < end; ++line) {
      const int64_t y = piece.top + line;
      if (y < 0 || y >= image_.sizes[1]) continue;
      pad(done, line * pitch_ + first - done);
      copy(line * pitch_ + first, end - first,
           piece.image * image_.strides[0] + y * image_.strides[1] + (piece.left + first) * image_.strides[2]);
      done = line * pitch_ + end;
    }
    pad(done, piece.lines_read * pitch_ - done);
  }

 private:
  GroupPieces(const isa::Operand& image, const isa::Window& window, int64_t out_height, int64_t out_width,
              int64_t staged_pixel_bytes);

  static int64_t read_by(const isa::WindowAxis& axis, int64_t positions) {
    return axis.source(positions - 1, axis.size - 1) - axis.source(0, 0) + 1;
  }

  isa::Operand image_;
  isa::Window window_;
  int64_t out_height_;
  int64_t out_width_;
  int64_t width_;  // Of a piece, as the next is.
  int64_t lines_ = 1;
  int64_t pitch_;  // The pixels in a line of the rectangle.
};

std::optional<Routine> prepare_small_groups(const isa::Convolution& convolution);
// It runs `general` for weights that have zero points, and is just that if the groups do not suit.
Routine prepare_small_groups(const isa::IntegerConvolution& convolution, Routine general);

}  // namespace npu
