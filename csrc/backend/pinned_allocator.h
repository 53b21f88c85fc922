// Pinned host memory. The emulated device can reach any host memory, so pinning is only a mark that is remembered.
#pragma once

#include <c10/core/Allocator.h>

namespace npu::backend {

c10::Allocator& pinned_allocator();

// Whether `pointer` lies in a live block of pinned_allocator().
bool is_pinned(const void* pointer);

}  // namespace npu::backend
