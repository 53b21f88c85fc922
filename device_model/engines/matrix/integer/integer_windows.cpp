#include "device_model/engines/matrix/integer/integer_windows.h"

#include <algorithm>
#include <cstring>

namespace npu {
namespace {

// The first position whose tap reads `least` or more.
int64_t first_position_from(const isa::WindowAxis& axis, int64_t tap, int64_t least) {
  const int64_t short_by = least - axis.source(0, tap);
  return short_by <= 0 ? 0 : quotient(short_by + axis.stride - 1, axis.stride);
}

}  // namespace

IntegerWindows::IntegerWindows(const isa::IntegerConvolution& instruction)
    : image_(instruction.image),
      window_(instruction.window),
      out_height_(instruction.out_height),
      out_width_(instruction.out_width),
      channels_(image_.sizes[3] / instruction.outputs[0].sizes[0]),
      segment_taps_(window_.x.dilation == 1 && image_.strides[2] == channels_ ? window_.x.size : 1),
      segment_bytes_(segment_taps_ * channels_),
      image_bytes_(span_elements(image_.sizes, image_.strides)),
      padding_(segment_bytes_ + kSlackBytes, static_cast<uint8_t>(instruction.zero_point)) {
  // Where each window is its own pixel, and those are evenly spaced, they are all one line.
  if (window_ != isa::Window{} || image_.sizes[1] != out_height_ || image_.sizes[2] != out_width_) return;
  Dims sizes(image_.sizes.begin(), image_.sizes.end() - 1);
  Dims strides(image_.strides.begin(), image_.strides.end() - 1);
  coalesce(sizes, {&strides, 1});
  if (sizes.size() != 1) return;
  out_height_ = 1;
  out_width_ = sizes[0];
  image_.sizes = {1, 1, out_width_, image_.sizes[3]};
  image_.strides = {0, 0, strides[0], 1};
}

template <class Whole, class Partial>
void IntegerWindows::walk(const EngineContext& context, const Range& range, const Whole& whole,
                          const Partial& partial) const {
  const auto& [down, across] = window_;
  const int64_t height = image_.sizes[1];
  const int64_t width = image_.sizes[2];
  const int64_t pixel_stride = image_.strides[2];
  const int64_t line = quotient(range.first, out_width_);
  int64_t index = quotient(line, out_height_);
  int64_t out_y = line - index * out_height_;
  int64_t begin = range.first - line * out_width_;
  for (int64_t row = 0; row < range.count; begin = 0) {
    const int64_t end = std::min(out_width_, begin + range.count - row);
    const uint8_t* const image = context.start<uint8_t>(image_) + index * image_.strides[0] + range.group * channels_;
    int64_t segment = 0;
    for (int64_t tap_y = 0; tap_y < down.size; ++tap_y) {
      const int64_t y = down.source(out_y, tap_y);
      for (int64_t tap = 0; tap < across.size; tap += segment_taps_, ++segment) {
        if (y < 0 || y >= height) {
          whole(Run{segment, row, end - begin, padding_.data(), 0});
          continue;
        }
        const uint8_t* const pixels = image + y * image_.strides[1];
        const int64_t inside = std::clamp(first_position_from(across, tap, 0), begin, end);
        const int64_t outside = std::clamp(first_position_from(across, tap + segment_taps_ - 1, width), inside, end);
        const auto take_edge = [&](int64_t from, int64_t to) {
          for (int64_t x = from; x < to; ++x) {
            const int64_t source = across.source(x, tap);
            if (source + segment_taps_ <= 0 || source >= width) {
              whole(Run{segment, row + x - begin, 1, padding_.data(), 0});
            } else {
              partial(segment, row + x - begin, pixels, source);
            }
          }
        };
        take_edge(begin, inside);
        if (inside < outside) {
          whole(Run{segment, row + inside - begin, outside - inside, pixels + across.source(inside, tap) * pixel_stride,
                    across.stride * pixel_stride});
        }
        take_edge(outside, end);
      }
    }
    row += end - begin;
    if (++out_y < out_height_) continue;
    out_y = 0;
    ++index;
  }
}

void IntegerWindows::copy_partial(const uint8_t* line, int64_t x, uint8_t* to) const {
  const int64_t before = std::max<int64_t>(-x, 0) * channels_;
  const int64_t end = std::min(segment_taps_, image_.sizes[2] - x) * channels_;
  if (before > 0) std::memset(to, padding_[0], before);
  std::memcpy(to + before, line + std::max<int64_t>(x, 0) * channels_, end - before);
  if (end < segment_bytes_) std::memset(to + end, padding_[0], segment_bytes_ - end);
}

simd::ByteRows IntegerWindows::point(const EngineContext& context, const Range& range, Scratch& memory) const {
  const int64_t segments = window_.taps() / segment_taps_;
  const int64_t table_bytes = round_up(segments * range.count * int64_t{sizeof(uint8_t*)}, 64);
  // Each line has two ends, and at each only so many windows straddle it.
  const int64_t straddling = 2 * ceil_div(segment_taps_ - 1, window_.x.stride);
  const int64_t partial_rows = std::min(range.count, (range.count / out_width_ + 2) * straddling);
  auto* const bytes = memory.get<uint8_t>(table_bytes + partial_rows * segments * segment_bytes_);
  auto** const table = reinterpret_cast<const uint8_t**>(bytes);
  uint8_t* spare = bytes + table_bytes;
  walk(
      context, range,
      [&](const Run run) {
        const uint8_t** const to = table + run.segment * range.count + run.row;
        for (int64_t next = 0; next < run.count; ++next) to[next] = run.first + next * run.step_bytes;
      },
      [&](int64_t segment, int64_t row, const uint8_t* line, int64_t x) {
        copy_partial(line, x, spare);
        table[segment * range.count + row] = spare;
        spare += segment_bytes_;
      });
  return {range.count, table, range.count, segments, segment_bytes_ / 4};
}

void IntegerWindows::copy(const EngineContext& context, const Range& range, uint8_t* to, int64_t stride_bytes) const {
  const uint8_t* const image_end = context.start<uint8_t>(image_) + image_bytes_;
  const int64_t bytes = segment_bytes_;
  walk(
      context, range,
      [&](const Run run) {
        uint8_t* out = to + run.row * stride_bytes + run.segment * bytes;
        const auto copy_each = [&](const auto size) {
          const uint8_t* from = run.first;
          for (int64_t left = run.count; left > 0; --left, out += stride_bytes, from += run.step_bytes) {
            std::memcpy(out, from, size);
          }
        };
        // A first layer's segments are so short that a copy of a fixed size is several times quicker.
        const bool may_read_on =
            run.first == padding_.data() || image_end - run.first >= (run.count - 1) * run.step_bytes + kSlackBytes;
        if (!may_read_on || bytes > kSlackBytes) return copy_each(bytes);
        bytes > kSlackBytes / 2 ? copy_each(std::integral_constant<size_t, kSlackBytes>())
                                : copy_each(std::integral_constant<size_t, kSlackBytes / 2>());
      },
      [&](int64_t segment, int64_t row, const uint8_t* line, int64_t x) {
        copy_partial(line, x, to + row * stride_bytes + segment * bytes);
      });
}

}  // namespace npu
