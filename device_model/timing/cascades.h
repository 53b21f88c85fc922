// Layers that run together, a stripe of lines at a time, so that the images between them never leave the chip.
//
// Each image goes round a ring of lines. A ring keeps the halo that the next stripe needs, so nothing is computed or
// loaded twice. The weights of all the layers are loaded first, and stay in the tile area.
#pragma once

#include "device_model/targets/target.h"
#include "device_model/timing/workload.h"

namespace npu::timing {

// After stripe `n`, the first `per_stripe * n + lead` lines of an image are done. So the early layers start before
// stripe 1, which is the first that the last layer takes part in.
struct Pace {
  int64_t per_stripe = 0;
  int64_t lead = 0;
  int64_t lines = 0;  // Of one image.

  Range at(int64_t stripe) const {
    const auto done = [&](int64_t stripes) { return std::clamp<int64_t>(per_stripe * stripes + lead, 0, lines); };
    return {done(stripe - 1), done(stripe) - done(stripe - 1)};
  }
};

// Where an access of a cascade's step finds its bytes, unless the plan keeps its value on the chip.
struct Ring {
  int64_t offset_bytes = 0;
  int64_t lines = 0;  // Zero for what has no lines, such as a weight, and is held whole.
  double line_bytes = 0;
  Pace pace;
  bool is_inner = false;  // One step of the cascade writes it for others, so the DMA engine never moves it.
};

struct Cascade {
  struct Layer {
    Pace pace;
    std::vector<Ring> rings;  // By access.
  };

  int first_step = 0;
  std::vector<Layer> layers;
  int64_t images = 1;  // They go through one after another.
  int64_t first_stripe = 1;
  int64_t last_stripe = 1;
  int64_t size_bytes = 0;  // Of the tile area.

  int last_step() const { return first_step + static_cast<int>(layers.size()) - 1; }
};

// Those that fit the area and save the most traffic. `spills` says, by value, what would otherwise go through DRAM.
std::vector<Cascade> choose_cascades(const Workload& workload, const Target& target, int64_t area_bytes,
                                     const std::vector<bool>& spills);

}  // namespace npu::timing
