// The sliding windows of convolution and pooling.
#pragma once

#include "compiler/lower/call.h"

namespace npu::compiler {

// The list at `index` with one value for each of `rank` spatial axes. A single value stands for all of them.
Dims per_axis(const Call& call, size_t index, int64_t rank, const char* name);

// How many places `window` takes along an axis of `size`. Checks the window, and that there is at least one.
// With `ceil_mode`, the last may hang over the padding's end, provided that it starts before the image ends.
int64_t window_count(const isa::WindowAxis& window, int64_t size, bool ceil_mode = false);

}  // namespace npu::compiler
