// Depthwise convolution of floats, in tiles of one or two lines.
#include "device_model/engines/matrix/depthwise.h"

#include <algorithm>
#include <utility>

#include "device_model/engines/host/panels.h"
#include "device_model/engines/host/scratch.h"
#include "device_model/engines/host/simd/depthwise_kernels.h"
#include "device_model/engines/matrix/epilogue.h"

namespace npu {
namespace {

using isa::kPanelColumns;
using simd::kLargestDepthwise;

// Their weights stay in L1 from one tile to the next.
constexpr int64_t kMaxChannels = 512;
// The interpreted part of an epilogue runs when this many sums of a line are ready.
constexpr int64_t kEpilogueLineSums = 1024;
constexpr int64_t kMinDepthwiseProducts = 64 << 10;
// With fewer bands of lines than this for each thread, the threads share out the channels.
constexpr int64_t kFewBands = 3;
constexpr int64_t kMostTilePixels = 512;  // That one tile reads.

alignas(64) constexpr std::array<float, kMaxChannels> kPaddingPixel{};

class TiledDepthwise {
 public:
  TiledDepthwise(const isa::Convolution& convolution, simd::DepthwiseShape shape)
      : convolution_(convolution),
        epilogue_(convolution.epilogue, convolution.inputs, convolution.outputs),
        shape_(shape),
        channels_(convolution.image.sizes[3]) {
    const auto& [y, x] = convolution.window;
    const int most_lines = y.size == x.size && y.stride == x.stride ? 2 : 1;
    for (shape.lines = 1; shape.lines <= most_lines; ++shape.lines) kernels_[shape.lines - 1] = depthwise_tile(shape);
    shape_.lines = kernels_[1] != nullptr ? 2 : 1;
    lines_read_ = (shape_.lines - 1) * y.stride + y.size;
  }

  bool is_possible() const {
    return kernels_[0] != nullptr && lines_read_ * shape_.width_read() <= kMostTilePixels &&
           epilogue_.treats_rows_alike();
  }

  void operator()(const EngineContext& context) const {
    const int64_t image_bands = ceil_div(convolution_.out_height, shape_.lines);
    const int64_t bands = convolution_.image.sizes[0] * image_bands;
    const int64_t threads = context.pool.threads();
    const int64_t wanted = round_up(ceil_div(channels_, kMaxChannels), bands < kFewBands * threads ? threads : 1);
    const int64_t block = round_up(ceil_div(channels_, wanted), kPanelColumns);
    const int64_t products = shape_.lines * convolution_.out_width * block * convolution_.window.taps();
    context.pool.run_ranges(
        ceil_div(channels_, block) * bands, ceil_div(kMinDepthwiseProducts, products), [&](int64_t begin, int64_t end) {
          for (int64_t index = begin; index < end; ++index) {
            const int64_t part = quotient(index, bands);
            const int64_t image = quotient(index - part * bands, image_bands);
            const int64_t line = (index - part * bands - image * image_bands) * shape_.lines;
            run(context, {image, line, std::min<int64_t>(shape_.lines, convolution_.out_height - line), part * block,
                          std::min(block, channels_ - part * block)});
          }
        });
  }

 private:
  struct Band {
    int64_t image;
    int64_t line;
    int64_t lines;
    int64_t channel;
    int64_t channels;
  };
  using Pixels = std::array<const float*, kMostTilePixels>;

  // For the tile whose first window starts at this pixel of the image.
  void point(const float* image, int64_t top, int64_t left, Pixels& pixels) const {
    const Dims& sizes = convolution_.image.sizes;
    const Dims& strides = convolution_.image.strides;
    const int64_t width = shape_.width_read();
    const int64_t first = std::clamp<int64_t>(-left, 0, width);
    const int64_t end = std::min(sizes[2] - left, width);
    const int64_t pixel_stride = strides[2];
    std::fill_n(pixels.data(), lines_read_ * width, kPaddingPixel.data());
    for (int64_t y = std::max<int64_t>(top, 0); y < std::min(top + lines_read_, sizes[1]); ++y) {
      const float* const line = image + y * strides[1];
      for (int64_t x = first; x < end; ++x) pixels[(y - top) * width + x] = line + (left + x) * pixel_stride;
    }
  }

  void run(const EngineContext& context, const Band& band) const {
    thread_local Scratch scratch;
    const isa::Operand& image = convolution_.image;
    const int64_t out_width = convolution_.out_width;
    const int64_t row = (band.image * convolution_.out_height + band.line) * out_width;
    const int64_t panel_stride = convolution_.weights.strides[1];
    Pixels pixels;
    std::array<simd::OutputStep, Epilogue::kMaxOutputSteps> steps;
    simd::DepthwiseTile tile{
        .pixels = pixels.data(),
        .channels = band.channels,
        .window_lines = convolution_.window.y.size,
        .panels = context.start<float>(convolution_.weights) + band.channel / kPanelColumns * panel_stride,
        .panel_stride = panel_stride,
        .steps = epilogue_.bind(context, 0, row, band.channel, steps)};
    const std::optional<isa::Operand>& direct = epilogue_.direct_output();
    const int64_t run_width = direct ? out_width : round_up(ceil_div(kEpilogueLineSums, band.channels), shape_.width);
    tile.pixel_stride = direct ? direct->strides[1] : round_up(band.channels, kPanelColumns);
    tile.line_stride = run_width * tile.pixel_stride;
    float* const out = direct ? context.start<float>(*direct) + row * tile.pixel_stride + band.channel
                              : scratch.get<float>(band.lines * tile.line_stride);

    const float* const start = context.start<float>(image) + band.image * image.strides[0] + band.channel;
    const int64_t top = convolution_.window.y.source(band.line, 0);
    const bool has_inner_lines = top >= 0 && top + lines_read_ <= image.sizes[1];
    bool was_inside = false;
    for (int64_t begin = 0; begin < out_width; begin += run_width) {
      const int64_t end = std::min(begin + run_width, out_width);
      for (int64_t x = begin; x < end; x += shape_.width) {
        const int64_t left = convolution_.window.x.source(x, 0);
        const bool is_inside = has_inner_lines && left >= 0 && left + shape_.width_read() <= image.sizes[2];
        if (std::exchange(was_inside, is_inside) && is_inside) {
          tile.offset += image.strides[2] * shape_.width * shape_.stride;
        } else {
          tile.offset = 0;
          point(start, top, left, pixels);
        }
        tile.stored_width = std::min<int64_t>(shape_.width, end - x);
        tile.out = out + (x - begin) * tile.pixel_stride;
        kernels_[band.lines - 1](tile);
      }
      for (int64_t line = 0; !direct && line < band.lines; ++line) {
        epilogue_.rest().run(context, {row + line * out_width + begin, end - begin, band.channel, band.channels},
                             tile_of(out + line * tile.line_stride, tile.pixel_stride));
      }
    }
  }

  isa::Convolution convolution_;
  Epilogue epilogue_;
  simd::DepthwiseShape shape_;
  int64_t channels_;
  int64_t lines_read_ = 0;                    // By one tile.
  std::array<simd::Depthwise, 2> kernels_{};  // For one line, and for two.
};

}  // namespace

std::optional<Routine> prepare_depthwise(const isa::Convolution& convolution) {
  const auto [y, x] = convolution.window;
  // A narrow image would leave most of a tile empty.
  if (!convolution.depthwise || convolution.weights.dtype != DType::kF32 || y.dilation != 1 || x.dilation != 1 ||
      x.size > kLargestDepthwise.size || x.stride > kLargestDepthwise.stride || convolution.out_width < 4) {
    return std::nullopt;
  }
  const int width = round_up(convolution.out_width, 7) < round_up(convolution.out_width, 8) ? 7 : 8;
  TiledDepthwise tiled(convolution, {static_cast<int>(x.size), static_cast<int>(x.stride), 1, width});
  return tiled.is_possible() ? std::optional<Routine>(std::move(tiled)) : std::nullopt;
}

}  // namespace npu
