#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>

namespace npu {

// The host memory behind device memory. It is carved from large mappings so that even small weights sit on huge
// pages, which streaming them depends on. Not thread-safe.
class HostHeap {
 public:
  HostHeap() = default;
  ~HostHeap();
  HostHeap(const HostHeap&) = delete;
  HostHeap& operator=(const HostHeap&) = delete;

  // Null if the host refuses.
  std::byte* allocate(int64_t size_bytes);
  void free(std::byte* start, int64_t size_bytes);

 private:
  void add_gap(std::byte* start, int64_t size_bytes);
  void remove_gap(std::byte* start, int64_t size_bytes);

  std::map<std::byte*, int64_t> mappings_;
  std::map<std::byte*, int64_t> gaps_by_start_;
  std::set<std::pair<int64_t, std::byte*>> gaps_by_size_;
};

}  // namespace npu
