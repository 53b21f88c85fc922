// The product is transposed: the filters are the rows of a strip, and the pixels of a line are its columns. Each line
// of the image is packed once, and the lines follow one another, so the panels of any window are in one piece.
#include "device_model/engines/matrix/narrow_convolution.h"

#include <algorithm>
#include <cstring>

#include "device_model/engines/host/scratch.h"
#include "device_model/engines/host/vector_routines.h"
#include "device_model/engines/matrix/product/right_panels.h"
#include "device_model/engines/vector/vector_interpreter.h"

namespace npu {
namespace {

using isa::kPanelColumns;

constexpr int64_t kMostNarrowFilters = 4;
constexpr int64_t kFewestNarrowPixels = 12;
// Of a window. These two also bound a task's memory.
constexpr int64_t kMostNarrowDepth = 4096;
constexpr int64_t kMostNarrowStep = 32;
// A task's panels stay in L2, unless it would then pack many more lines than it computes.
constexpr int64_t kPackedLineFloats = 48 << 10;
constexpr int64_t kMostBlockPixels = 256;
constexpr int64_t kMostBlockLines = 16;

// [G, M, N] as [G, N, M]. Each channel of a depthwise convolution becomes a group.
std::vector<isa::Operand> by_filter(std::vector<isa::Operand> operands, bool is_depthwise) {
  for (isa::Operand& operand : operands) {
    const Dims order = is_depthwise ? Dims{2, 0, 1} : Dims{0, 2, 1};
    operand.sizes = permuted(operand.sizes, order);
    operand.strides = permuted(operand.strides, order);
  }
  return operands;
}

class NarrowConvolution {
 public:
  explicit NarrowConvolution(const isa::Convolution& convolution)
      : convolution_(convolution),
        weights_(convolution),
        epilogue_(convolution.epilogue, by_filter(convolution.inputs, convolution.depthwise),
                  by_filter(convolution.outputs, convolution.depthwise), 1),
        groups_(convolution.outputs[0].sizes[convolution.depthwise ? 2 : 0]),
        filters_(convolution.depthwise ? 1 : convolution.outputs[0].sizes[2]),
        channels_(convolution.image.sizes[3] / groups_),
        line_depth_(convolution.window.x.size * channels_) {
    const isa::WindowAxis& y = convolution.window.y;
    // Fewer filters need more pixels, for enough sums to hide the latency of a multiply-add.
    const int64_t fitting = kPackedLineFloats / (line_depth_ * (kMostBlockLines * y.stride + y.size));
    const int64_t widest = std::clamp<int64_t>(fitting, filters_ <= 2 ? 64 : 32, kMostBlockPixels);
    width_ = round_up(ceil_div(convolution.out_width, ceil_div(convolution.out_width, widest)), kPanelColumns);
    const int64_t tallest = std::min(kMostBlockLines, std::max(kPackedLineFloats / (line_depth_ * width_), 2 * y.size));
    lines_ = ceil_div(convolution.out_height, ceil_div(convolution.out_height, tallest));
  }

  void operator()(const EngineContext& context) const {
    const int64_t down = ceil_div(convolution_.out_height, lines_);
    const int64_t across = ceil_div(convolution_.out_width, width_);
    const int64_t grain = (64 << 10) / (lines_ * width_ * line_depth_ * convolution_.window.y.size);
    context.pool.run_ranges(
        convolution_.image.sizes[0] * down * across * groups_, grain, [&](int64_t begin, int64_t end) {
          for (int64_t index = begin; index < end; ++index) {
            const int64_t place = index / groups_;
            const int64_t y = place / across % down * lines_;
            const int64_t x = place % across * width_;
            run(context, {place / across / down, index % groups_, y, std::min(lines_, convolution_.out_height - y), x,
                          std::min(width_, convolution_.out_width - x)});
          }
        });
  }

 private:
  // Of the result.
  struct Block {
    int64_t image;
    int64_t group;
    int64_t y;
    int64_t lines;
    int64_t x;
    int64_t width;
  };

  // Fills the strip's panels with the lines that the block reads.
  void pack(const EngineContext& context, const Block& block, simd::Strip& strip) const {
    thread_local Scratch scratch;
    const auto& [y, x] = convolution_.window;
    const isa::Operand& image = convolution_.image;
    const int64_t lines = (block.lines - 1) * y.stride + y.size;
    const int64_t left = x.source(block.x, 0);
    const int64_t pitch = x.source(block.x + strip.columns - 1, x.size - 1) + 1 - left;
    const int64_t first = std::clamp<int64_t>(-left, 0, pitch);
    const int64_t count = std::min(pitch, image.sizes[2] - left) - first;
    strip.panel_stride = lines * line_depth_ * kPanelColumns;
    const int64_t panel_floats = strip.panel_stride * (strip.columns / kPanelColumns);
    auto* const panels = scratch.get<float>(panel_floats + channels_ * pitch);
    strip.panels = panels;
    float* const planes = panels + panel_floats;
    for (int64_t line = 0; line < lines; ++line) {
      const int64_t source = y.source(block.y, 0) + line;
      const bool is_inside = source >= 0 && source < image.sizes[1] && count > 0;
      if (line == 0 || !is_inside) std::fill_n(planes, channels_ * pitch, 0.0F);
      if (is_inside) {
        const float* const pixels = context.start<float>(image) + block.image * image.strides[0] +
                                    source * image.strides[1] + (left + first) * image.strides[2];
        copy_tile(tile_of(pixels + block.group * channels_, 1, image.strides[2]), tile_of(planes + first, pitch),
                  channels_, count, sizeof(float));
      }
      for (int64_t panel = 0; panel < strip.columns / kPanelColumns; ++panel) {
        pack_line(planes + panel * kPanelColumns * x.stride, pitch,
                  panels + panel * strip.panel_stride + line * line_depth_ * kPanelColumns);
      }
    }
  }

  void pack_line(const float* planes, int64_t pitch, float* to) const {
    const isa::WindowAxis x = convolution_.window.x;
    const int64_t channels = channels_;
    for (int64_t tap = 0; tap < x.size; ++tap) {
      for (int64_t channel = 0; channel < channels; ++channel, to += kPanelColumns) {
        const float* const from = planes + channel * pitch + tap * x.dilation;
        if (x.stride == 1) {
          std::memcpy(to, from, kPanelColumns * sizeof(float));
        } else {
          for (int64_t column = 0; column < kPanelColumns; ++column) to[column] = from[column * x.stride];
        }
      }
    }
  }

  void run(const EngineContext& context, const Block& block) const {
    thread_local Scratch scratch;
    const int64_t depth = line_depth_ * convolution_.window.y.size;
    std::array<const float*, simd::kStripRows> rows{};
    simd::Strip strip{.rows = static_cast<int>(filters_),
                      .columns = round_up(block.width, kPanelColumns),
                      .left = rows.data(),
                      .depth = depth,
                      .out_stride = round_up(block.lines * block.width, kPanelColumns) + kPanelColumns};
    auto* const sums = scratch.get<float>(filters_ * (strip.out_stride + depth));
    float* const filters = sums + filters_ * strip.out_stride;
    const bool is_depthwise = convolution_.depthwise;
    const float* const packed =
        weights_.floats(context, {is_depthwise ? 0 : block.group, 0, depth, 0, filters_}).panels;
    copy_tile(tile_of(packed + (is_depthwise ? block.group : 0), 1, kPanelColumns), tile_of(filters, depth), filters_,
              depth, sizeof(float));
    for (int64_t filter = 0; filter < filters_; ++filter) rows[filter] = filters + filter * depth;

    pack(context, block, strip);
    const auto* const panels = static_cast<const float*>(strip.panels);
    for (int64_t line = 0; line < block.lines; ++line) {
      strip.panels = panels + line * convolution_.window.y.stride * line_depth_ * kPanelColumns;
      // The next line overwrites the sums past this one's end.
      strip.out = sums + line * block.width;
      multiply_(strip);
    }
    const int64_t together = block.width == convolution_.out_width ? block.lines : 1;
    for (int64_t line = 0; line < block.lines; line += together) {
      const int64_t pixel = (block.image * convolution_.out_height + block.y + line) * convolution_.out_width + block.x;
      epilogue_.run(context, {block.group * filters_, filters_, pixel, together * block.width},
                    tile_of(sums + line * block.width, strip.out_stride));
    }
  }

  isa::Convolution convolution_;
  RightPanels weights_;
  VectorInterpreter epilogue_;
  int64_t groups_;
  int64_t filters_;  // Of one group, as the next is.
  int64_t channels_;
  int64_t line_depth_;  // The steps of a sum for each line of the window.
  int64_t width_ = 0;   // Of a block, as the next is.
  int64_t lines_ = 0;
  simd::MultiplyStrip multiply_ = simd::multiply_strip();
};

}  // namespace

std::optional<Routine> prepare_narrow_convolution(const isa::Convolution& convolution) {
  const auto& [y, x] = convolution.window;
  const int64_t depth = convolution.weights.sizes[2];
  // Packing a line is repaid only by the windows that share it, or if it needs no transposing.
  const bool repays = y.size > 2 * y.stride || (depth == convolution.window.taps() && depth > 1);
  if (!repays || convolution.outputs[0].sizes[2] > kMostNarrowFilters || convolution.out_width < kFewestNarrowPixels ||
      depth > kMostNarrowDepth || y.dilation != 1 || y.stride > y.size ||
      std::max(x.stride, x.dilation) > kMostNarrowStep) {
    return std::nullopt;
  }
  return NarrowConvolution(convolution);
}

}  // namespace npu
