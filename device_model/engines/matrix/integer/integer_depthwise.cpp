// Depthwise convolution of bytes. The bytes of up to four lines of the window are first made into quads, so that one
// dot product does a column of the window for a vector of channels.
#include <algorithm>
#include <cstring>

#include "device_model/engines/engine.h"
#include "device_model/engines/host/scratch.h"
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

class IntegerDepthwise {
 public:
  explicit IntegerDepthwise(const isa::IntegerDepthwise& instruction)
      : fields_(instruction),
        epilogue_(instruction.epilogue, instruction.inputs, instruction.outputs),
        flip_((instruction.image.dtype == DType::kI8) != kernels_.reads_signed ? 128 : 0),
        channels_(instruction.image.sizes[3]),
        block_channels_(std::min(channels_, round_up(ceil_div(channels_, ceil_div(channels_, kMaxChannels)), 64))),
        stacks_(ceil_div(instruction.window.y.size, kQuadLines)),
        taps_(stacks_ * instruction.window.x.size),
        padding_(kMaxChannels, static_cast<uint8_t>(instruction.zero_point)) {
    const isa::WindowAxis& across = instruction.window.x;
    const int64_t pixels = kPieceQuads / (stacks_ * round_up(block_channels_, kPanelColumns));
    const int64_t width = instruction.out_width;
    piece_width_ = ceil_div(width, ceil_div(width, std::max<int64_t>(8, pixels / across.stride)));
    if (piece_width_ < width) piece_width_ = std::min(width, round_up(piece_width_, kDepthwiseRows));
    const int64_t reach = across.source(piece_width_ - 1, across.size - 1) - across.source(0, 0) + 1;
    piece_pixels_ = std::min(reach, instruction.image.sizes[2]);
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
    context.pool.run(down * across, [&](int64_t index) {
      const int64_t band = quotient(index, across);
      const int64_t channel = (index - band * across) * block_channels_;
      run(context, quotient(lines * band, down), quotient(lines * (band + 1), down), channel,
          std::min(block_channels_, channels_ - channel));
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

  void run(const EngineContext& context, int64_t first_line, int64_t end_line, int64_t channel,
           int64_t channels) const {
    const Block block = prepare_block(context, channel, channels);
    const isa::WindowAxis& across = fields_.window.x;
    for (int64_t x = 0; x < fields_.out_width; x += piece_width_) {
      const int64_t width = std::min(piece_width_, fields_.out_width - x);
      const int64_t begin = std::clamp<int64_t>(across.source(x, 0), 0, fields_.image.sizes[2]);
      const int64_t end = std::clamp(across.source(x + width - 1, across.size - 1) + 1, begin, fields_.image.sizes[2]);
      fill_table(block, x, width, begin, end);
      for (int64_t line = first_line; line < end_line; line += piece_lines_) {
        const int64_t lines = std::min(piece_lines_, end_line - line);
        for (int64_t next = 0; next < lines && begin < end; ++next) {
          interleave_window(context, block, line + next, begin, end, quads_of(block, next, 0));
        }
        multiply(block, lines * width);
        epilogue_.run(context, 0, line * fields_.out_width + x, lines * width, channel, channels, block.sums);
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

  // Lines that the window lacks get weights of 0.
  void interleave_weights(const Block& block, int64_t set, Tile line, int64_t line_stride) const {
    const auto& [down, across] = fields_.window;
    for (int64_t stack = 0; stack < stacks_; ++stack) {
      std::array<Tile, kQuadLines> lines;
      const int64_t count = std::min(kQuadLines, down.size - stack * kQuadLines);
      for (int64_t next = 0; next < count; ++next) {
        lines[next] = {line.data + (stack * kQuadLines + next) * line_stride, line.row_stride, 1};
      }
      interleave_(std::span(lines).first(count), across.size, block.channels, 0,
                  block.weights + (set * taps_ + stack * across.size) * block.stride);
    }
  }

  int32_t* quads_of(const Block& block, int64_t line, int64_t stack) const {
    return block.quads + (line * stacks_ + stack) * piece_pixels_ * block.stride;
  }

  // For `width` outputs from `x` on, whose quads are those of the pixels from `begin` to `end`.
  void fill_table(const Block& block, int64_t x, int64_t width, int64_t begin, int64_t end) const {
    const isa::WindowAxis across = fields_.window.x;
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
    const std::byte* const image =
        context.start(fields_.image) + index * strides[0] + begin * strides[2] + block.channel;
    for (int64_t tap = 0; tap < down.size; tap += kQuadLines, out += piece_pixels_ * block.stride) {
      std::array<Tile, kQuadLines> lines;
      const int64_t count = std::min(kQuadLines, down.size - tap);
      for (int64_t next = 0; next < count; ++next) {
        const int64_t y = down.source(line - index * fields_.out_height, tap + next);
        const bool is_inside = y >= 0 && y < fields_.image.sizes[1];
        lines[next] = is_inside ? tile_of(image + y * strides[1], strides[2]) : tile_of(padding_.data(), 0);
      }
      interleave_(std::span(lines).first(count), end - begin, block.channels, flip_, out);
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
  int64_t taps_;    // One for each column of each stack.
  // A piece of the output is some whole lines, or a part of one.
  int64_t piece_width_;
  int64_t piece_lines_;
  int64_t piece_pixels_;  // That one of its lines reads.
  std::vector<uint8_t> padding_;
};

}  // namespace

Routine prepare_routine(const isa::IntegerDepthwise& instruction) { return IntegerDepthwise(instruction); }

}  // namespace npu
