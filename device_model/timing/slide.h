// The geometry of a window that slides over an image: which inputs a run of results needs.
#pragma once

#include <algorithm>

#include "device_model/isa/operand.h"

namespace npu::timing {

struct Range {
  int64_t first = 0;
  int64_t count = 1;
  int64_t step = 1;

  bool operator==(const Range&) const = default;
};

// One axis. Down the lines, the images of a batch follow each other.
struct SlideAxis {
  isa::WindowAxis window;
  int64_t inputs = 1;  // Of one image.
  int64_t results = 1;
  int64_t images = 1;

  int64_t reach() const { return (window.size - 1) * window.dilation + 1; }

  // How many inputs a tile of `count` results loads, with its halo. Tiles are cut evenly from the start, and all of one
  // size load as many: at an edge the load moves inwards.
  int64_t span(int64_t count) const {
    if (samples()) return count;
    if (images > 1 && count % results == 0) return count / results * inputs;
    const int64_t seams = results % count == 0 ? 0 : std::min(images - 1, ceil_div(count - 1, results));
    const int64_t skipped = std::max<int64_t>(inputs - results * window.stride, 0);
    return std::min((count - 1) * window.stride + reach() + seams * skipped, (seams + 1) * inputs);
  }

  Range sources(const Range& tile) const {
    if (samples()) return {tile.first * window.stride, tile.count, window.stride};
    const int64_t first =
        tile.first / results * inputs + std::clamp<int64_t>(window.source(tile.first % results, 0), 0, inputs);
    return {std::min(first, images * inputs - span(tile.count)), span(tile.count)};
  }

 private:
  // Whether the DMA engine can step over the inputs that no window covers.
  bool samples() const {
    return window.size == 1 && window.padding == 0 && (results - 1) * window.stride < inputs &&
           (images == 1 || inputs == results * window.stride);
  }
};

struct Slide {
  SlideAxis y;
  SlideAxis x;
};

}  // namespace npu::timing
