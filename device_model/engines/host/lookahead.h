#pragma once

#include <vector>

#include "device_model/engines/host/prefetch.h"

namespace npu {

// The memory of a thread's next block of work, which it asks for a share at a time during the present one. The host's
// own prefetchers follow only long runs, and only while they are being read. Asking for all of it at once would stall.
class Lookahead {
 public:
  enum class Use : uint8_t { kRead, kWrite };

  // An instruction with less memory than this mostly finds it in the caches, where asking only costs time.
  static constexpr int64_t kLeastBytes = 3 << 20;
  // Two blocks of this size fit an L2 of 1 MiB. Where that is smaller, some lines come back from L3.
  static constexpr int64_t kMostBlockBytes = 384 << 10;

  void clear();
  // A block in which no two neighbours share a cache line is left out.
  void add(Tile tile, int64_t rows, int64_t columns, int64_t element_bytes, Use use);
  // After the last add().
  void divide(int64_t shares) { share_ = lines_ / shares + 1; }

  void fetch_share() {
    take_share([](const std::byte* line, Use use) { use == Use::kWrite ? claim_line(line) : fetch_line_soon(line); });
  }

  template <class Visit>
  void take_share(const Visit& visit) {
    for (int64_t left = share_; part_ < parts_.size();) {
      Part& part = parts_[part_];
      const int64_t start = place_in_line(part.row);
      int64_t at = at_;
      for (; at < start + part.row_bytes && left > 0; at += kCacheLineBytes, --left)
        visit(part.row - start + at, part.use);
      at_ = at;
      if (at < start + part.row_bytes) return;
      at_ = 0;
      part.row += part.stride_bytes;
      if (--part.rows == 0) ++part_;
    }
  }

 private:
  struct Part {
    const std::byte* row;
    int64_t stride_bytes;
    int64_t row_bytes;
    int64_t rows;
    Use use;
  };

  static int64_t place_in_line(const std::byte* address) {
    return static_cast<int64_t>(reinterpret_cast<uintptr_t>(address) % kCacheLineBytes);
  }

  std::vector<Part> parts_;
  size_t part_ = 0;
  int64_t at_ = 0;  // In bytes, from the start of the first line of that part's row.
  int64_t lines_ = 0;
  int64_t share_ = 0;
};

}  // namespace npu
