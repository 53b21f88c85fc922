// How a product is cut up for the host's caches and threads. None of it changes a result.
#pragma once

#include <vector>

#include "device_model/engines/matrix/product/left_rows.h"

namespace npu {

struct ProductShape {
  int64_t batches;
  int64_t rows;
  int64_t columns;
  int64_t taps;
  int64_t channels;        // Summed for each tap.
  int64_t floats_per_row;  // What one more row of the left matrix adds to the cache.
  bool is_packed;
  bool is_widened;  // Whether its packed right matrix is of a half type.
  bool is_paired;   // Whether it is multiplied as pairs of bfloat16. A pair of weights is the size of a float.

  int64_t steps_per_float() const { return is_paired ? 2 : 1; }
};

// A task is one block of rows by one block of columns, through the whole depth.
struct Blocking {
  int64_t strips;  // The rows are spread evenly over them, so that no strip is left with very few.
  int64_t row_blocks;
  int64_t block_columns;
  int64_t step_columns;  // Each block of the depth is multiplied this many columns at a time.
};

// Blocks hold whole lines of the window if one fits.
std::vector<DepthBlock> split_depth(const ProductShape& shape, int64_t line_taps);
Blocking choose_blocking(const ProductShape& shape, int64_t block_depth, int threads);

bool repays_pairing(const ProductShape& shape);

// For a product that skips zeros, a task is one band of rows by one tile of columns. Both are cut evenly.
struct SkippingBlocking {
  int64_t bands;
  int64_t tiles;
};

bool repays_skipping(const ProductShape& shape);
SkippingBlocking choose_skipping_blocking(const ProductShape& shape, int64_t most_panels, int threads);

}  // namespace npu
