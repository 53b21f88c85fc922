// Hints to the host's caches. None of them faults, whatever the address.
#pragma once

#include "device_model/engines/host/tile.h"

namespace npu {

inline constexpr int64_t kCacheLineBytes = 64;

// Takes the line from the other cores, so that a store to it need not wait. The arena's buffers overlap in changing
// ways, so another core often has it. GCC's own hint would only share the line, unless the whole build targets a newer
// x86. Older ones ignore this instruction.
inline void claim_line(const void* address) {
#if defined(__x86_64__)
  asm volatile("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
#else
  __builtin_prefetch(address, 1);
#endif
}

// Into L2. GCC takes a loop of nothing but its own hints for one that does nothing.
inline void fetch_line(const void* address) {
  __builtin_prefetch(address, 0, 2);
  asm volatile("");
}

// Into L1.
inline void fetch_line_soon(const void* address) {
  __builtin_prefetch(address);
  asm volatile("");
}

// Dense rows of elements of any type. With no `first`, the strides are 0.
struct ByteRows {
  const std::byte* first = nullptr;
  int64_t stride_bytes = 0;
  int64_t element_bytes = 0;

  static ByteRows of(const Tile& tile, int64_t element_bytes) {
    return {tile.data, tile.row_stride * element_bytes, element_bytes};
  }
  ByteRows from(int64_t row, int64_t column) const {
    return {first + row * stride_bytes + column * element_bytes, stride_bytes, element_bytes};
  }

  template <class Visit>
  void for_each_line(int64_t rows, int64_t columns, const Visit& visit) const {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t at = 0; at < columns * element_bytes; at += kCacheLineBytes) visit(first + row * stride_bytes + at);
    }
  }
  void claim(int64_t rows, int64_t columns) const {
    for_each_line(rows, columns, [](const void* line) { claim_line(line); });
  }
  void fetch(int64_t rows, int64_t columns) const {
    for_each_line(rows, columns, [](const void* line) { fetch_line(line); });
  }
};

}  // namespace npu
