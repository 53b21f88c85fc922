// Pinned host memory. The emulated device can reach any host memory, but only this can outlive its tensor.
#pragma once

#include <c10/core/Allocator.h>

#include <memory>

namespace npu::backend {

c10::Allocator& pinned_allocator();

// A share in the live block of pinned_allocator() that `pointer` lies in, or null.
std::shared_ptr<const void> pinned_block(const void* pointer);

}  // namespace npu::backend
