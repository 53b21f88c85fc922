#include "device_model/engines/matrix/product/left_rows.h"

#include "device_model/engines/host/panels.h"

namespace npu {
namespace {

using simd::kStripRows;

alignas(64) constexpr std::array<float, WindowRows::kMaxChannels> kPadding{};

bool is_inside(int64_t index, int64_t size) { return static_cast<uint64_t>(index) < static_cast<uint64_t>(size); }

}  // namespace

const float* MatrixRows::start(const EngineContext& context, int64_t batch) const {
  return matrix_of(matrix_, context.start(matrix_), batch).row<float>(0);
}

int64_t MatrixRows::point(const float* start, int64_t row, const DepthBlock& block, const float** table,
                          simd::Strip& strip) const {
  for (int next = 0; next < strip.rows; ++next) table[next] = start + (row + next) * row_step() + block.channel;
  strip.left = table;
  strip.segments = 1;
  strip.depth = block.channels;
  return INT64_MAX;
}

std::optional<isa::Operand> as_matrix(const isa::Convolution& convolution) {
  const isa::Operand& image = convolution.image;
  Dims sizes(image.sizes.begin(), image.sizes.end() - 1);
  Dims strides(image.strides.begin(), image.strides.end() - 1);
  coalesce(sizes, {&strides, 1});
  if (convolution.depthwise || convolution.window != isa::Window{} || sizes.size() != 1 ||
      convolution.out_height != image.sizes[1] || convolution.out_width != image.sizes[2]) {
    return std::nullopt;
  }
  const int64_t groups = convolution.weights.sizes[0];
  const int64_t channels = image.sizes[3] / groups;
  return isa::Operand{image.buffer, image.dtype, image.offset, {groups, sizes[0], channels}, {channels, strides[0], 1}};
}

WindowRows::WindowRows(const isa::Convolution& convolution)
    : image_(convolution.image),
      window_(convolution.window),
      out_height_(convolution.out_height),
      out_width_(convolution.out_width),
      inner_width_(std::clamp<int64_t>(
          ceil_div(image_.sizes[2] - window_.x.source(0, window_.x.size - 1), window_.x.stride), 0, out_width_)),
      channels_(image_.sizes[3] / convolution.weights.sizes[0]),
      joins_taps_(!convolution.depthwise && window_.x.dilation == 1 && image_.strides[2] == channels_) {}

const float* WindowRows::start(const EngineContext& context, int64_t group) const {
  return context.start<float>(image_) + group * channels_;
}

std::optional<Overlap> WindowRows::overlap(int64_t tap) const {
  const auto [y, x] = window_;
  if (x.stride % x.dilation == 0 && tap % x.size + x.stride / x.dilation < x.size) {
    return Overlap{1, x.stride / x.dilation};
  }
  if (y.stride % y.dilation == 0 && tap / x.size + y.stride / y.dilation < y.size) {
    return Overlap{out_width_, y.stride / y.dilation * x.size};
  }
  return std::nullopt;
}

int64_t WindowRows::point(const float* start, int64_t row, const DepthBlock& block, const float** table,
                          simd::Strip& strip) const {
  const auto [window_y, window_x] = window_;
  const int64_t height = image_.sizes[1];
  const int64_t width = image_.sizes[2];
  const int64_t line_stride = image_.strides[1];
  const int64_t pixel_stride = image_.strides[2];

  struct Corner {
    int64_t offset;  // Of the image.
    int64_t y;
    int64_t x;
  };
  std::array<Corner, kStripRows> corners;
  bool is_interior = true;
  const int64_t line = quotient(row, out_width_);
  const int64_t image = line < out_height_ ? 0 : quotient(line, out_height_);
  int64_t x = row - line * out_width_;
  int64_t y = line - image * out_height_;
  int64_t offset = image * image_.strides[0] + block.channel;
  for (int next = 0; next < strip.rows; ++next) {
    corners[next] = {offset, window_y.source(y, 0), window_x.source(x, 0)};
    is_interior &= corners[next].y >= 0 && window_y.source(y, window_y.size - 1) < height && corners[next].x >= 0 &&
                   window_x.source(x, window_x.size - 1) < width;
    if (++x < out_width_) continue;
    x = 0;
    if (++y < out_height_) continue;
    y = 0;
    offset += image_.strides[0];
  }

  int64_t tap_y = block.tap == 0 ? 0 : quotient(block.tap, window_x.size);
  int64_t tap_x = block.tap - tap_y * window_x.size;
  const int64_t lines = block.taps == taps() ? window_y.size : quotient(block.taps, window_x.size);
  const bool joins =
      is_interior && joins_taps_ && tap_x == 0 && block.taps == lines * window_x.size && block.channels == channels_;
  const int64_t step = joins ? window_x.size : 1;
  strip.left = table;
  strip.segments = joins ? lines : block.taps;
  strip.depth = block.channels * step;
  std::array<const float*, kStripRows> firsts;
  for (int next = 0; is_interior && next < kStripRows; ++next) {
    const Corner& corner = corners[std::min(next, strip.rows - 1)];
    firsts[next] = start + corner.offset + corner.y * line_stride + corner.x * pixel_stride;
  }
  for (int64_t segment = 0; segment < strip.segments; ++segment, table += kStripRows) {
    const int64_t down = tap_y * window_y.dilation;
    const int64_t across = tap_x * window_x.dilation;
    if (is_interior) {
      const int64_t distance = down * line_stride + across * pixel_stride;
      for (int next = 0; next < kStripRows; ++next) table[next] = firsts[next] + distance;
    } else {
      for (int next = 0; next < strip.rows; ++next) {
        const Corner& corner = corners[next];
        table[next] = is_inside(corner.y + down, height) && is_inside(corner.x + across, width)
                          ? start + corner.offset + (corner.y + down) * line_stride + (corner.x + across) * pixel_stride
                          : kPadding.data();
      }
    }
    tap_x += step;
    if (tap_x < window_x.size) continue;
    tap_x = 0;
    ++tap_y;
  }
  return is_interior ? line * out_width_ + inner_width_ : row;
}

int WindowRows::bound(const simd::PairKernels& kernels, const float* start, int64_t row, int64_t rows) const {
  const isa::WindowAxis& down = window_.y;
  // Windows of one pixel read no others.
  const int64_t step = window_.x.size == 1 && window_.x.padding == 0 ? window_.x.stride : 1;
  const int64_t pixels = ceil_div(image_.sizes[2], step);
  const int64_t first_line = row / out_width_;
  int least = UINT8_MAX;
  int64_t unread = 0;
  for (int64_t line = first_line; line * out_width_ < row + rows; ++line) {
    const int64_t image = quotient(line, out_height_);
    const int64_t y = line - image * out_height_;
    const int64_t end = std::min(down.source(y, down.size - 1) + 1, image_.sizes[1]);
    for (unread = std::max(y == 0 ? 0 : unread, down.source(y, 0)); unread < end; ++unread) {
      const float* const first = start + image * image_.strides[0] + unread * image_.strides[1];
      least = std::min(least, kernels.bound_left(first, step * image_.strides[2], pixels, channels_));
    }
  }
  return least;
}

}  // namespace npu
