#include "device_model/engines/matrix/product/race.h"

#include <bit>

namespace npu {
namespace {

// What skipping costs however few steps it takes, as a density.
constexpr float kFixedWork = 0.15F;

}  // namespace

bool SkippingRace::skips(float density) {
  const uint64_t run = runs_++;
  // The first run is cold, so its way has the third too.
  if (run < 3) return run != 1;
  const bool leads = skipping_ticks_ * (density + kFixedWork) < whole_ticks_;
  // The loser may have met noise. It runs again at each power of eight.
  const bool is_rematch = std::has_single_bit(run) && std::countr_zero(run) % 3 == 0;
  return leads != is_rematch;
}

void SkippingRace::record(bool skipped, float density, float ticks) {
  std::atomic<float>& least = skipped ? skipping_ticks_ : whole_ticks_;
  if (skipped) ticks /= density + kFixedWork;
  if (ticks < least) least = ticks;
}

}  // namespace npu
