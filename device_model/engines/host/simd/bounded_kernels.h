// Products of bytes on AVX2, in which each 16-bit sum takes eight products before it is widened.
//
// A stretch is four quads of the depth. Its first pairs share one such sum, and its second pairs another. By Cauchy and
// Schwarz, a sum is no larger than the length of its eight left bytes times that of its eight weights. So left bytes
// are clipped until they are short enough for most weights, and the other weights take a slower way. Every sum is
// exact.
#pragma once

#include "device_model/engines/host/simd/byte_kernels.h"

namespace npu::simd {

inline constexpr int64_t kStretchQuads = 4;
// No two unsigned bytes within this have a sum over 256, so no weights can saturate their pair.
inline constexpr int32_t kMostSquares = 16383;

// One byte of each pair of a left quad.
struct SignedClipping {
  int32_t offset_bytes;  // Of the quad's weights, in a panel.
  int32_t magnitudes;
  int32_t signs;  // For each pair, in 16 bits.
};

// Rows of a left matrix, copied one after another.
struct BoundedBand {
  int64_t rows;
  int64_t depth;
  int32_t* left;
  int64_t stride;        // At least padded_quads().
  bool is_signed;        // Whether the bytes are read as 128 less.
  int32_t most_squares;  // Of each sum's bytes, halved. From 1 to kMostSquares.
  // Bounder::clip finds these.
  int32_t* totals;            // Of each row's bytes, as they are read.
  int32_t* clippings_before;  // Each row, and the end.
  SignedClipping* clippings;  // Room for two for each of padded_quads(), and one more.
  int32_t* squares;           // For each stretch, the greatest sums of halved squares in any row, in 16 bits.
  int32_t* starts;            // For each stretch of each signed row, what its two sums start from.

  int64_t padded_quads() const { return round_up(depth, 8 * kStretchQuads) / 4; }
  int64_t stretches() const { return padded_quads() / kStretchQuads; }
  int32_t* start(int64_t row, uint64_t stretch) const { return starts + (stretch / 2 * rows + row) * 2 + stretch % 2; }
};

// The functions of these two are null on any target but AVX2. Left bytes are unsigned once they are xor `flipped_bits`.
struct Bounder {
  // How many clippings there are to a hundred quads, in a sample of the band.
  int64_t (*sample)(const BoundedBand& band, uint8_t flipped_bits);
  // Makes the band ready for any number of products.
  void (*clip)(const BoundedBand& band, uint8_t flipped_bits);
};
Bounder bounder();

struct BoundedProduct {
  // How far left bytes should be clipped, to judge by a sample of these rows of panels. Only the speed depends on it.
  int32_t (*most_squares)(const int8_t* panels, int64_t quads);
  // It takes no notice of the columns' `zeros`. `scratch` has room for a panel of the rows, and one more row.
  void (*multiply)(const BoundedBand& band, int64_t row, int64_t rows, const ByteColumns& right, int32_t* scratch);
};
BoundedProduct bounded_product();

}  // namespace npu::simd
