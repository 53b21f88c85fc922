// Winograd's F(4 x 4, 3 x 3) on bytes, for x86 hosts that have no VNNI. It is exact, unlike that on floats.
//
// A tile is 4 x 4 results from 6 x 6 pixels, by 36 products in place of 144. With the fractions left out of the
// weights' transform, both sides fit 16 bits. The sums wrap in 32 bits, and come out 576 times too large. Of that, 9
// has an inverse and 64 costs six bits, which limits the channels that one pass may sum.
#pragma once

#include <cstdint>

namespace npu::simd {

struct IntegerWinograd {
  static constexpr int kSide = 4;
  static constexpr int kSideRead = 6;
  static constexpr int kPoints = kSideRead * kSideRead;
  static constexpr int64_t kChannelStep = 8;
  static constexpr int64_t kMostChannels = 128;
  static_assert(9 * kMostChannels * 128 * 128 < 1 << 25);

  // A matrix for each point, `stride` apart. Pixels and weights have two channels in each element.
  struct Points {
    int32_t* data;
    int64_t stride;
  };
  // One panel's rows for some channels of each tap.
  struct Weights {
    const int8_t* first;
    int64_t tap_stride_bytes;
    int64_t channels;
  };
  // One panel's sums for the pixels of a tile.
  struct Sums {
    int32_t* data;
    int64_t pixel_stride;
    int64_t line_stride;
  };

  // Writes one row of each matrix. The bytes are signed once they are xor `flipped_bits`.
  void (*spread_pixels)(const uint8_t* const* pixels, int64_t channel, int64_t channels, uint8_t flipped_bits,
                        Points out);
  void (*spread_weights)(const Weights& weights, Points out);
  // Gives each point a row of 16 sums for each tile, of which only the first `columns` are sure to be set. It
  // prefetches `next` meanwhile.
  void (*multiply)(Points pixels, int64_t tiles, int64_t channels, int64_t columns, Points weights, Points out,
                   const Weights& next);
  // Adds a tile's results to `first`, or to the sums themselves if that is null.
  void (*fold)(Points products, int64_t columns, const int32_t* first, const Sums& sums);
};
IntegerWinograd integer_winograd();

}  // namespace npu::simd
