// Depthwise convolution of bytes. The bytes of up to four lines of the window are first made into quads, so that one
// dot product does a column of the window for a vector of channels. A window of one line gives its quads four
// neighbouring taps instead.
#include <algorithm>
#include <cstring>

#include "device_model/engines/engine.h"
#include "device_model/engines/host/scratch.h"
#include "device_model/engines/matrix/integer/byte_reading.h"
#include "device_model/engines/matrix/integer/integer_epilogue.h"

namespace npu {
namespace {

using isa::kPanelColumns;
using simd::kDepthwiseRows;

constexpr int64_t kQuadLines = 4;
constexpr int64_t kMaxChannels = 192;
// The quads of a piece of the output stay in L1, beside its sums.
constexpr int64_t kPieceQuads = 3 << 10;
constexpr int64_t kPiecesPerThread = 8;
constexpr int64_t kMinTaskOutputs = 8 << 10;
// A weight's difference from its zero takes 9 bits, so the zero comes out in two halves, as more taps.
constexpr int64_t kTapSets = 3;

// The pixels from one byte of a quad to the next, or 0 if they come from different lines.
int64_t quad_step_of(const isa::IntegerDepthwise& instruction) {
  const auto& [down, across] = instruction.window;
  return down.size == 1 && across.size > 1 && kQuadLines * across.dilation <= instruction.image.sizes[2]
             ? across.dilation
             : 0;
}

// The window along a line, in taps of one quad each.
isa::WindowAxis in_quads(isa::WindowAxis across, int64_t quad_step) {
  if (quad_step == 0) return across;
  across.size = ceil_div(across.size, kQuadLines);
  across.dilation *= kQuadLines;
  return across;
}

class IntegerDepthwise {
 public:
  explicit IntegerDepthwise(const isa::IntegerDepthwise& instruction)
      : fields_(instruction),
        epilogue_(instruction.epilogue, instruction.inputs, instruction.outputs),
        flip_(ByteReading(instruction, kernels_).flip),
        channels_(instruction.image.sizes[3]),
        block_channels_(std::min(channels_, round_up(ceil_div(channels_, ceil_div(channels_, kMaxChannels)), 64))),
        stacks_(ceil_div(instruction.window.y.size, kQuadLines)),
        quad_step_(quad_step_of(instruction)),
        across_(in_quads(instruction.window.x, quad_step_)),
        taps_(stacks_ * across_.size),
        padding_(kMaxChannels, static_cast<uint8_t>(instruction.zero_point)) {
    const int64_t pixels = kPieceQuads / (stacks_ * round_up(block_channels_, kPanelColumns));
    const int64_t width = instruction.out_width;
    piece_width_ = ceil_div(width, ceil_div(width, std::max<int64_t>(8, pixels / across_.stride)));
    if (piece_width_ < width) piece_width_ = std::min(width, round_up(piece_width_, kDepthwiseRows));
    const int64_t reach = across_.source(piece_width_ - 1, across_.size - 1) - across_.source(0, 0) + 1;
    piece_pixels_ = std::min(reach, instruction.image.sizes[2] - first_pixel());
    piece_lines_ = piece_width_ < width ? 1 : std::clamp<int64_t>(pixels / std::max(piece_pixels_, width), 1, 16);
  }

  void operator()(const EngineContext& context) const {
    const int64_t threads = context.pool.threads();
    const int64_t lines = fields_.image.sizes[0] * fields_.out_height;
    const int64_t across = ceil_div(channels_, block_channels_);
    const int64_t wanted =
        std::min(kPiecesPerThread * threads, lines * fields_.out_width * channels_ / kMinTaskOutputs);
    // Each thread takes the lines that the layers before and after give it.
    const int64_t down = threads == 1 || wanted <= 1 ? 1 : std::min(lines, round_up(ceil_div(wanted, across), threads));
    // With fewer lines than threads, as in a signal, they share each line.
    const int64_t pieces = ceil_div(fields_.out_width, piece_width_);
    const int64_t parts = down < threads && wanted > 1 ? std::min(pieces, threads) : 1;
    context.pool.run(down * parts * across, [&](int64_t index) {
      const int64_t place = quotient(index, across);
      const int64_t band = quotient(place, parts);
      const int64_t channel = (index - place * across) * block_channels_;
      const auto x_of = [&](int64_t part) { return quotient(pieces * part, parts) * piece_width_; };
      run(context, prepare_block(context, channel, std::min(block_channels_, channels_ - channel)),
          {quotient(lines * band, down), quotient(lines * (band + 1), down)},
          {x_of(place - band * parts), x_of(place - band * parts + 1)});
    });
  }

 private:
  // A task's channels, and its working memory. Each pixel there has `stride` quads.
  struct Block {
    int64_t channel;
    int64_t channels;
    int64_t stride;
    int64_t tap_sets;
    int32_t* weights;
    int32_t* first;
    int32_t* padding;
    int32_t* quads;
    int32_t* sums;
    const int32_t** table;
    int64_t table_stride;
  };

  // Whose quad has a byte of the image.
  int64_t first_pixel() const { return -(kQuadLines - 1) * quad_step_; }

  struct Range {
    int64_t begin;
    int64_t end;
  };

  void run(const EngineContext& context, const Block& block, Range down, Range across) const {
    for (int64_t x = across.begin; x < across.end; x += piece_width_) {
      const int64_t width = std::min(piece_width_, fields_.out_width - x);
      const int64_t begin = std::clamp(across_.source(x, 0), first_pixel(), fields_.image.sizes[2]);
      const int64_t end =
          std::clamp(across_.source(x + width - 1, across_.size - 1) + 1, begin, fields_.image.sizes[2]);
      fill_table(block, x, width, begin, end);
      for (int64_t line = down.begin; line < down.end; line += piece_lines_) {
        const int64_t lines = std::min(piece_lines_, down.end - line);
        for (int64_t next = 0; next < lines && begin < end; ++next) {
          interleave_window(context, block, line + next, begin, end, quads_of(block, next, 0));
        }
        multiply(block, lines * width);
        epilogue_.run(context, 0, line * fields_.out_width + x, lines * width, block.channel, block.channels,
                      block.sums);
      }
    }
  }

  Block prepare_block(const EngineContext& context, int64_t channel, int64_t channels) const {
    thread_local Scratch numbers;
    thread_local Scratch pointers;
    const int8_t* const zeros = context.start<int8_t>(fields_.zeros) + channel;
    int8_t any_zero = 0;
    for (int64_t index = 0; index < channels; ++index) any_zero |= zeros[index];
    Block block{channel, channels, round_up(channels, kPanelColumns), any_zero != 0 ? kTapSets : 1};
    block.table_stride = round_up(piece_lines_ * piece_width_, kDepthwiseRows);
    const int64_t taps = block.tap_sets * taps_;
    const int64_t piece_pixels = piece_lines_ * stacks_ * piece_pixels_;
    block.table = pointers.get<const int32_t*>(taps * block.table_stride);
    block.weights = numbers.get<int32_t>((taps + 2 + piece_pixels + block.table_stride) * block.stride);
    block.first = block.weights + taps * block.stride;
    block.padding = block.first + block.stride;
    block.quads = block.padding + block.stride;
    block.sums = block.quads + piece_pixels * block.stride;

    const int64_t tap_stride = fields_.weights.strides[0];
    const int64_t line_stride = fields_.window.x.size * tap_stride;
    interleave_weights(block, 0, tile_of(context.start<int8_t>(fields_.weights) + channel, tap_stride), line_stride);
    for (int64_t set = 1; set < block.tap_sets; ++set) {
      std::array<int8_t, kMaxChannels> halves;
      std::transform(zeros, zeros + channels, halves.begin(),
                     [&](int zero) { return set == 1 ? -zero / 2 : -zero + zero / 2; });
      interleave_weights(block, set, tile_of(halves.data(), 0), 0);
    }

    // The sums start from minus what a window of padding gives, which takes the pixels' zero point out.
    std::memset(block.padding, padding_[0] ^ flip_, block.stride * sizeof(int32_t));
    std::fill_n(block.first, block.stride, 0);
    for (int64_t tap = 0; tap < taps; ++tap) {
      std::fill_n(block.table + tap * block.table_stride, kDepthwiseRows, block.padding);
    }
    multiply(block, 1);
    std::transform(block.sums, block.sums + block.stride, block.first, std::negate());
    return block;
  }

  // Bytes that the window lacks get weights of 0.
  void interleave_weights(const Block& block, int64_t set, Tile line, int64_t line_stride) const {
    const auto& [down, across] = fields_.window;
    // Each tap of a lone line is taken as a line of one tap.
    const int64_t height = quad_step_ == 0 ? down.size : across.size;
    const int64_t width = quad_step_ == 0 ? across.size : 1;
    if (quad_step_ != 0) line_stride = line.row_stride;
    int32_t* out = block.weights + set * taps_ * block.stride;
    for (int64_t first = 0; first < height; first += kQuadLines, out += width * block.stride) {
      std::array<Tile, kQuadLines> lines;
      const int64_t count = std::min(kQuadLines, height - first);
      for (int64_t next = 0; next < count; ++next) {
        lines[next] = {line.data + (first + next) * line_stride, line.row_stride, 1};
      }
      interleave_(std::span(lines).first(count), width, block.channels, 0, out);
    }
  }

  int32_t* quads_of(const Block& block, int64_t line, int64_t stack) const {
    return block.quads + (line * stacks_ + stack) * piece_pixels_ * block.stride;
  }

  // For `width` outputs from `x` on, whose quads are those of the pixels from `begin` to `end`.
  void fill_table(const Block& block, int64_t x, int64_t width, int64_t begin, int64_t end) const {
    const isa::WindowAxis across = across_;
    const int32_t** row = block.table;
    for (int64_t stack = 0; stack < stacks_; ++stack) {
      for (int64_t tap = 0; tap < across.size; ++tap, row += block.table_stride) {
        const int32_t** to = row;
        for (int64_t line = 0; line < piece_lines_; ++line) {
          const int32_t* const quads = quads_of(block, line, stack);
          for (int64_t next = 0, source = across.source(x, tap); next < width; ++next, source += across.stride) {
            *to++ = source < begin || source >= end ? block.padding : quads + (source - begin) * block.stride;
          }
        }
        std::fill(to, row + block.table_stride, block.padding);
      }
    }
    for (int64_t set = 1; set < block.tap_sets; ++set) row = std::copy_n(block.table, taps_ * block.table_stride, row);
  }

  void interleave_window(const EngineContext& context, const Block& block, int64_t line, int64_t begin, int64_t end,
                         int32_t* out) const {
    const isa::WindowAxis& down = fields_.window.y;
    const Dims& strides = fields_.image.strides;
    const int64_t index = line < fields_.out_height ? 0 : quotient(line, fields_.out_height);
    const std::byte* const image = context.start(fields_.image) + index * strides[0] + block.channel;
    if (const int64_t y = down.source(line - index * fields_.out_height, 0); quad_step_ != 0) {
      const bool is_inside = y >= 0 && y < fields_.image.sizes[1];
      return interleave_taps(block, is_inside ? image + y * strides[1] : nullptr, begin, end, out);
    }
    for (int64_t tap = 0; tap < down.size; tap += kQuadLines, out += piece_pixels_ * block.stride) {
      std::array<Tile, kQuadLines> lines;
      const int64_t count = std::min(kQuadLines, down.size - tap);
      for (int64_t next = 0; next < count; ++next) {
        const int64_t y = down.source(line - index * fields_.out_height, tap + next);
        const bool is_inside = y >= 0 && y < fields_.image.sizes[1];
        lines[next] =
            is_inside ? tile_of(image + y * strides[1] + begin * strides[2], strides[2]) : tile_of(padding_.data(), 0);
      }
      interleave_(std::span(lines).first(count), end - begin, block.channels, flip_, out);
    }
  }

  // `line` is null if it is padding.
  void interleave_taps(const Block& block, const std::byte* line, int64_t begin, int64_t end, int32_t* out) const {
    const int64_t width = line == nullptr ? 0 : fields_.image.sizes[2];
    const int64_t stride = fields_.image.strides[2];
    while (begin < end) {
      // For this many quads, each of the four bytes stays in the image or stays out of it.
      int64_t count = end - begin;
      std::array<Tile, kQuadLines> taps;
      for (int64_t next = 0, x = begin; next < kQuadLines; ++next, x += quad_step_) {
        taps[next] = x >= 0 && x < width ? tile_of(line + x * stride, stride) : tile_of(padding_.data(), 0);
        if (x < width) count = std::min(count, x < 0 ? -x : width - x);
      }
      interleave_(taps, count, block.channels, flip_, out);
      begin += count;
      out += count * block.stride;
    }
  }

  void multiply(const Block& block, int64_t rows) const {
    kernels_.depthwise({round_up(rows, kDepthwiseRows), block.stride, block.tap_sets * taps_, block.table,
                        block.table_stride, block.weights, block.first, block.sums});
  }

  isa::IntegerDepthwise fields_;
  IntegerEpilogue epilogue_;
  simd::ByteKernels kernels_ = simd::byte_kernels();
  simd::Interleave interleave_ = simd::interleave();
  uint8_t flip_;  // Turns a pixel into the byte that the kernel reads.
  int64_t channels_;
  int64_t block_channels_;
  int64_t stacks_;  // Of up to four lines of the window.
  int64_t quad_step_;
  isa::WindowAxis across_;
  int64_t taps_;  // One for each column of each stack.
  // A piece of the output is some whole lines, or a part of one.
  int64_t piece_width_;
  int64_t piece_lines_;
  int64_t piece_pixels_;  // That one of its lines reads.
  std::vector<uint8_t> padding_;
};

}  // namespace

Routine prepare_routine(const isa::IntegerDepthwise& instruction) { return IntegerDepthwise(instruction); }

}  // namespace npu
