#include "device_model/machine/address_space.h"

#include <sstream>

#include "device_model/isa/fault.h"

namespace npu {
namespace {

[[noreturn]] void page_fault(uint64_t address, uint64_t size_bytes, const char* problem) {
  std::ostringstream message;
  message << "page fault: the " << size_bytes << " bytes at 0x" << std::hex << address << ' ' << problem;
  throw Fault(FaultKind::kPageFault, message.str());
}

}  // namespace

uint64_t AddressSpace::add(Region region) {
  const std::optional<uint32_t> slot = regions_.add(region);
  return slot ? address_of(*slot) : 0;
}

uint64_t AddressSpace::map(int64_t size_bytes) {
  std::byte* start = size_bytes > 0 && size_bytes <= kMaxRegionBytes ? heap_.allocate(size_bytes) : nullptr;
  if (start == nullptr) return 0;
  const uint64_t address = add({{start, static_cast<size_t>(size_bytes)}, true, true});
  if (address == 0) heap_.free(start, size_bytes);
  return address;
}

uint64_t AddressSpace::import(std::span<std::byte> host_memory, isa::Access access) {
  return host_memory.size() <= kMaxRegionBytes ? add({host_memory, false, access == isa::Access::kWrite}) : 0;
}

void AddressSpace::await_pin() {
  ++release_count_;
  const std::lock_guard lock(pin_);
}

bool AddressSpace::owns(uint64_t address) const {
  const Region* region =
      address - address_of(region_of(address)) < kMaxRegionBytes ? regions_.find(region_of(address)) : nullptr;
  return region != nullptr && region->owned;
}

void AddressSpace::unmap(uint64_t address) {
  const Region* region = regions_.find(region_of(address));
  if (region == nullptr) page_fault(address, 0, "are not device memory");
  if (region->owned) {
    await_pin();
    heap_.free(region->memory.data(), std::ssize(region->memory));
  }
  regions_.remove(region_of(address));
}

void AddressSpace::shrink(uint64_t address, int64_t size_bytes) {
  await_pin();
  std::span<std::byte>& memory = regions_.at(region_of(address)).memory;
  heap_.free(memory.data() + size_bytes, std::ssize(memory) - size_bytes);
  memory = memory.first(size_bytes);
}

std::byte* AddressSpace::translate(uint64_t address, uint64_t size_bytes, isa::Access access) const {
  const uint64_t offset = address - address_of(region_of(address));
  const Region* region = offset < kMaxRegionBytes ? regions_.find(region_of(address)) : nullptr;
  if (region == nullptr) [[unlikely]] {
    for (const auto& [start, memory, is_writable] : windows_) {
      const bool is_inside = address - start <= memory.size() && size_bytes <= memory.size() - (address - start);
      if (is_inside && (is_writable || access == isa::Access::kRead)) return memory.data() + (address - start);
    }
    page_fault(address, size_bytes, "are not device memory");
  }
  if (offset > region->memory.size() || size_bytes > region->memory.size() - offset) {
    page_fault(address, size_bytes, "pass the end of their allocation");
  }
  if (access == isa::Access::kWrite && !region->writable) page_fault(address, size_bytes, "are read-only");
  return region->memory.data() + offset;
}

}  // namespace npu
