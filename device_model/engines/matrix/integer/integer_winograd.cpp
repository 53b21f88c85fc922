// An integer convolution of 3 x 3 by Winograd's transform. A task is a band of tiles by a block of columns.
#include "device_model/engines/matrix/integer/integer_winograd.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "device_model/engines/host/scratch.h"
#include "device_model/engines/host/simd/integer_winograd_kernels.h"
#include "device_model/engines/matrix/integer/integer_epilogue.h"
#include "device_model/engines/matrix/squares.h"

namespace npu {
namespace {

using isa::kPanelColumns;

class TiledIntegerConvolution {
 public:
  using Kernels = simd::IntegerWinograd;
  static constexpr int64_t kSide = Kernels::kSide;

  TiledIntegerConvolution(const isa::IntegerConvolution& instruction, Routine direct)
      : instruction_(instruction),
        direct_(std::move(direct)),
        epilogue_(instruction.epilogue, instruction.inputs, instruction.outputs),
        groups_(instruction.outputs[0].sizes[0]),
        columns_(instruction.outputs[0].sizes[2]),
        channels_(instruction.image.sizes[3] / groups_),
        passes_(ceil_div(channels_, Kernels::kMostChannels)),
        pass_channels_(round_up(ceil_div(channels_, passes_), Kernels::kChannelStep)),
        tiles_across_(ceil_div(instruction.out_width, kSide)),
        tiles_down_(ceil_div(instruction.out_height, kSide)),
        padding_(channels_, static_cast<uint8_t>(instruction.zero_point)) {}

  void operator()(const EngineContext& context) const {
    const int32_t* const zeros = context.start<int32_t>(instruction_.zeros);
    for (int64_t group = 0; group < groups_; ++group) {
      const int32_t* const own = zeros + group * round_up(columns_, kPanelColumns);
      if (std::count(own, own + columns_, 0) != columns_) return direct_(context);
    }
    const int64_t threads = context.pool.threads();
    const int64_t tiles = instruction_.image.sizes[0] * tiles_down_ * tiles_across_;
    const int64_t most = std::clamp(kBandBytes / (2 * Kernels::kPoints * channels_), kLeastBand, kMostBand);
    int64_t bands = ceil_div(tiles, most);
    if (bands > 1) bands = std::min(round_up(bands, threads), ceil_div(tiles, kLeastBand / 2));
    const int64_t width = groups_ * bands * ceil_div(columns_, 64) >= 4 * threads ? 64 : 32;
    const int64_t across = ceil_div(columns_, width);
    static std::atomic<uint64_t> runs = 0;
    const uint64_t run = ++runs;
    context.pool.run(groups_ * bands * across, [&](int64_t index) {
      // The tiles of a thread's last task. Its next is most likely other columns of the same.
      thread_local Scratch scratch;
      thread_local std::pair<uint64_t, int64_t> held;
      const int64_t line = index / across;
      const int64_t first = tiles * (line % bands) / bands;
      Band band{line / bands, first, tiles * (line % bands + 1) / bands - first};
      band.pixels.stride = spaced(band.count * pass_channels_ / 2);
      band.pixels.data = scratch.get<int32_t>(passes_ * Kernels::kPoints * band.pixels.stride);
      if (std::exchange(held, {run, line}) != std::pair(run, line)) spread(context, band);
      const int64_t column = index % across * width;
      multiply(context, band, column, std::min(width, columns_ - column));
    });
  }

 private:
  // A band's transformed pixels stay in L2. Each band transforms the weights again, which few tiles do not repay.
  static constexpr int64_t kBandBytes = 256 << 10;
  static constexpr int64_t kLeastBand = 16;
  static constexpr int64_t kMostBand = 32;

  struct Band {
    int64_t group;
    int64_t first;
    int64_t count;
    Kernels::Points pixels;  // Of the first pass. The others' follow.
  };
  // Of a tile's first result.
  struct Corner {
    int64_t image;
    int64_t y;
    int64_t x;
  };

  // An odd number of cache lines keeps the points from sharing cache sets.
  static int64_t spaced(int64_t elements) { return round_up(elements, 16) | 16; }
  int64_t channels_of(int64_t pass) const { return std::min(pass_channels_, channels_ - pass * pass_channels_); }
  static Kernels::Points pixels_of(const Band& band, int64_t pass, int64_t offset) {
    return {band.pixels.data + pass * Kernels::kPoints * band.pixels.stride + offset, band.pixels.stride};
  }
  Corner corner_of(int64_t tile) const {
    const int64_t line = quotient(tile, tiles_across_);
    const int64_t image = quotient(line, tiles_down_);
    return {image, (line - image * tiles_down_) * kSide, (tile - line * tiles_across_) * kSide};
  }

  void spread(const EngineContext& context, const Band& band) const {
    const isa::Operand& image = instruction_.image;
    const uint8_t flip = image.dtype == DType::kU8 ? 128 : 0;
    std::array<const uint8_t*, Kernels::kPoints> pixels;
    for (int64_t tile = 0; tile < band.count; ++tile) {
      const Corner corner = corner_of(band.first + tile);
      const uint8_t* const start =
          context.start<uint8_t>(image) + corner.image * image.strides[0] + band.group * channels_;
      point_at_square<Kernels::kSideRead>(image, start, instruction_.window.y.source(corner.y, 0),
                                          instruction_.window.x.source(corner.x, 0), padding_.data(), pixels.data());
      for (int64_t pass = 0; pass < passes_; ++pass) {
        kernels_.spread_pixels(pixels.data(), pass * pass_channels_, channels_of(pass), flip,
                               pixels_of(band, pass, tile * channels_of(pass) / 2));
      }
    }
  }

  void multiply(const EngineContext& context, const Band& band, int64_t column, int64_t columns) const {
    thread_local Scratch scratch;
    const int64_t width = round_up(columns, kPanelColumns);
    const int64_t line_stride = spaced(band.count * kSide * width);
    Kernels::Points weights{nullptr, spaced(pass_channels_ / 2 * kPanelColumns)};
    Kernels::Points products{nullptr, spaced(band.count * kPanelColumns)};
    weights.data = scratch.get<int32_t>(Kernels::kPoints * (weights.stride + products.stride) + kSide * line_stride);
    products.data = weights.data + Kernels::kPoints * weights.stride;
    int32_t* const sums = products.data + Kernels::kPoints * products.stride;

    const int64_t first_column = band.group * round_up(columns_, kPanelColumns) + column;
    const auto weights_of = [&](int64_t panel_column, int64_t pass) {
      const int64_t offset = (first_column + panel_column) * 9 * channels_ + pass * pass_channels_ * kPanelColumns;
      return Kernels::Weights{context.start<int8_t>(instruction_.weights) + offset, channels_ * kPanelColumns,
                              channels_of(pass)};
    };
    const auto signed_zero =
        static_cast<uint32_t>(instruction_.zero_point - (instruction_.image.dtype == DType::kU8 ? 128 : 0));
    for (int64_t at = 0; at < width; at += kPanelColumns) {
      const int64_t used = std::min(kPanelColumns, columns - at);
      std::array<int32_t, kPanelColumns> first;
      const int32_t* const totals = context.start<int32_t>(instruction_.totals) + first_column + at;
      std::transform(totals, totals + kPanelColumns, first.begin(),
                     [&](int32_t total) { return static_cast<int32_t>(0U - signed_zero * total); });
      for (int64_t pass = 0; pass < passes_; ++pass) {
        kernels_.spread_weights(weights_of(at, pass), weights);
        kernels_.multiply(pixels_of(band, pass, 0), band.count, channels_of(pass), used, weights, products,
                          pass + 1 < passes_ ? weights_of(at, pass + 1) : weights_of(at + kPanelColumns, 0));
        for (int64_t tile = 0; tile < band.count; ++tile) {
          kernels_.fold({products.data + tile * kPanelColumns, products.stride}, used,
                        pass == 0 ? first.data() : nullptr, {sums + tile * kSide * width + at, width, line_stride});
        }
      }
    }

    for (int64_t tile = 0; tile < band.count;) {
      const auto [image, y, x] = corner_of(band.first + tile);
      const int64_t pixels = std::min((band.count - tile) * kSide, instruction_.out_width - x);
      for (int64_t line = 0; line < std::min(kSide, instruction_.out_height - y); ++line) {
        const int64_t row = (image * instruction_.out_height + y + line) * instruction_.out_width + x;
        epilogue_.run(context, band.group, row, pixels, column, columns,
                      sums + line * line_stride + tile * kSide * width);
      }
      tile += ceil_div(pixels, kSide);
    }
  }

  isa::IntegerConvolution instruction_;
  Routine direct_;
  IntegerEpilogue epilogue_;
  Kernels kernels_ = simd::integer_winograd();
  int64_t groups_;
  int64_t columns_;
  int64_t channels_;  // Of one group.
  int64_t passes_;
  int64_t pass_channels_;
  int64_t tiles_across_;
  int64_t tiles_down_;
  std::vector<uint8_t> padding_;  // One pixel of it.
};

}  // namespace

bool repays_integer_winograd(const isa::IntegerConvolution& instruction) {
  const auto is_plain = [](const isa::WindowAxis& axis) { return axis == isa::WindowAxis{3, 1, axis.padding}; };
  const Dims& sizes = instruction.outputs[0].sizes;
  const int64_t channels = instruction.image.sizes[3] / sizes[0];
  const int64_t tiles = instruction.image.sizes[0] * ceil_div(instruction.out_height, simd::IntegerWinograd::kSide) *
                        ceil_div(instruction.out_width, simd::IntegerWinograd::kSide);
  // A tile takes about as long as eight windows, and the weights' transform as long as thirteen.
  return is_plain(instruction.window.y) && is_plain(instruction.window.x) &&
         channels % simd::IntegerWinograd::kChannelStep == 0 && 8 * tiles + 13 <= sizes[1];
}

Routine prepare_integer_winograd(const isa::IntegerConvolution& instruction, Routine direct) {
  return TiledIntegerConvolution(instruction, std::move(direct));
}

}  // namespace npu
