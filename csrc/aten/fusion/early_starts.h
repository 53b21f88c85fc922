#pragma once

#include <c10/core/GradMode.h>

#include <optional>
#include <utility>

#include "csrc/aten/fusion/piece.h"
#include "csrc/backend/driver_instance.h"

namespace npu::aten {

// Whether the device will start a run early. If it does not, one pause of the host costs the whole run its shortcut.
class EarlyStarts {
 public:
  // The device expects the same run after each upload. With gradients, a run's results are kept, so it has no shortcut.
  bool is_likely(const Piece& first) {
    if (c10::GradMode::is_enabled() || !backend::driver().may_start_early()) return false;
    const uint64_t used = backend::driver().head_starts_used();
    const bool was_used = std::exchange(used_, used) != used;
    if (std::exchange(first_, first.number).value_or(first.number) != first.number) {
      misses_ = 0;
      return false;
    }
    misses_ = was_used && misses_ < kMaxMisses ? 0 : (misses_ + 1) % kRetryPeriod;
    return misses_ < kMaxMisses;
  }

 private:
  // It takes about eight passes to get a shortcut, and then for the device to expect it.
  static constexpr int kMaxMisses = 12;
  static constexpr int kRetryPeriod = 256;  // In passes, as the program may have changed its ways.

  std::optional<uint64_t> first_;  // The number of the piece that last opened a run after an upload.
  uint64_t used_ = 0;
  int misses_ = 0;
};

}  // namespace npu::aten
