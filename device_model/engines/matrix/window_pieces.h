#pragma once

#include <algorithm>
#include <functional>

#include "device_model/engines/engine.h"

namespace npu {

// Cuts the output into pieces, each of some whole lines or a part of one. The pixels that a piece reads are staged in a
// rectangle, with their padding, so that the same table of pointers serves every piece.
class WindowPieces {
 public:
  static constexpr int64_t kColumns = 64;  // Of a task.

  // Every pixel within a window's reach is staged, whether or not it is read.
  static bool suits(const isa::Window& window);

  template <class Instruction>
  WindowPieces(const Instruction& instruction, int64_t staged_pixel_bytes)
      : WindowPieces(instruction.image, instruction.window, instruction.out_height, instruction.out_width,
                     instruction.outputs[0].sizes[2], staged_pixel_bytes) {}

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

  // Fills a table of `taps` by `rows` for simd::DepthwiseBlock. A staged pixel has `pixel_quads`, and a tap is
  // `distance_of(tap)` quads from the first. Spare rows repeat the last.
  void point(const int32_t* staged, int64_t pixel_quads, int64_t taps, int64_t rows, const int32_t** table,
             const auto& distance_of) const {
    for (int64_t row = 0; row < rows; ++row) {
      table[row] = staged + place_of_row(std::min(row, most_rows() - 1)) * pixel_quads;
    }
    for (int64_t tap = 1; tap < taps; ++tap) {
      const int64_t distance = distance_of(tap);
      std::transform(table, table + rows, table + tap * rows, [=](const int32_t* at) { return at + distance; });
    }
  }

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
  WindowPieces(const isa::Operand& image, const isa::Window& window, int64_t out_height, int64_t out_width,
               int64_t columns, int64_t staged_pixel_bytes);

  static int64_t read_by(const isa::WindowAxis& axis, int64_t positions) {
    return axis.source(positions - 1, axis.size - 1) - axis.source(0, 0) + 1;
  }

  isa::Operand image_;
  isa::Window window_;
  int64_t out_height_;
  int64_t out_width_;
  int64_t columns_;
  int64_t width_;  // Of a piece, as the next is.
  int64_t lines_ = 1;
  int64_t pitch_;  // The pixels in a line of the rectangle.
};

}  // namespace npu
