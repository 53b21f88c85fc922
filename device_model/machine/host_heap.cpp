#include "device_model/machine/host_heap.h"

#include <sys/mman.h>

#include <algorithm>

#include "device_model/isa/dims.h"

namespace npu {
namespace {

constexpr int64_t kAlignmentBytes = 64;
constexpr int64_t kHugePageBytes = 2 << 20;
constexpr int64_t kMappingBytes = 64 << 20;

int64_t distance_to_huge_page(const std::byte* pointer) {
  return static_cast<int64_t>(-reinterpret_cast<uintptr_t>(pointer) % kHugePageBytes);
}

std::byte* map_huge_pages(int64_t size_bytes) {
  void* mapped = mmap(nullptr, size_bytes + kHugePageBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const int64_t lead = distance_to_huge_page(static_cast<std::byte*>(mapped));
  std::byte* start = static_cast<std::byte*>(mapped) + lead;
  if (lead > 0) munmap(mapped, lead);
  munmap(start + size_bytes, kHugePageBytes - lead);
  madvise(start, size_bytes, MADV_HUGEPAGE);
  // A forked child has no device, and sharing these pages with it would make the parent copy them on write.
  madvise(start, size_bytes, MADV_DONTFORK);
  return start;
}

}  // namespace

HostHeap::~HostHeap() {
  for (const auto& [start, size_bytes] : mappings_) munmap(start, size_bytes);
}

void HostHeap::add_gap(std::byte* start, int64_t size_bytes) {
  gaps_by_start_.emplace(start, size_bytes);
  gaps_by_size_.emplace(size_bytes, start);
}

void HostHeap::remove_gap(std::byte* start, int64_t size_bytes) {
  gaps_by_start_.erase(start);
  gaps_by_size_.erase({size_bytes, start});
}

std::byte* HostHeap::allocate(int64_t size_bytes) {
  size_bytes = round_up(size_bytes, kAlignmentBytes);
  std::byte* start = nullptr;
  int64_t room = 0;
  if (const auto gap = gaps_by_size_.lower_bound({size_bytes, nullptr}); gap != gaps_by_size_.end()) {
    room = gap->first;
    start = gap->second;
    remove_gap(start, room);
  } else {
    room = std::max(kMappingBytes, round_up(size_bytes, kHugePageBytes));
    start = map_huge_pages(room);
    if (start == nullptr) return nullptr;
    mappings_.emplace(start, room);
  }
  if (room > size_bytes) add_gap(start + size_bytes, room - size_bytes);
  return start;
}

void HostHeap::free(std::byte* start, int64_t size_bytes) {
  size_bytes = round_up(size_bytes, kAlignmentBytes);
  const auto mapping = std::prev(mappings_.upper_bound(start));
  if (const auto after = gaps_by_start_.find(start + size_bytes);
      after != gaps_by_start_.end() && !mappings_.contains(after->first)) {
    size_bytes += after->second;
    remove_gap(after->first, after->second);
  }
  if (const auto next = gaps_by_start_.lower_bound(start); next != gaps_by_start_.begin() && start != mapping->first) {
    const auto [before, before_bytes] = *std::prev(next);
    if (before + before_bytes == start) {
      remove_gap(before, before_bytes);
      start = before;
      size_bytes += before_bytes;
    }
  }
  if (size_bytes == mapping->second) {
    munmap(start, size_bytes);
    mappings_.erase(mapping);
    return;
  }
  add_gap(start, size_bytes);
  const int64_t lead = distance_to_huge_page(start);
  const int64_t whole_pages_bytes = (size_bytes - lead) / kHugePageBytes * kHugePageBytes;
  if (whole_pages_bytes > 0) madvise(start + lead, whole_pages_bytes, MADV_DONTNEED);
}

}  // namespace npu
