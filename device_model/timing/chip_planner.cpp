#include <algorithm>
#include <cmath>
#include <sstream>
#include <tuple>

#include "device_model/timing/chip_plan.h"
#include "device_model/timing/commanded_beats.h"

namespace npu::timing {
namespace {

// The SRAM beyond the tile area.
class SramMap {
 public:
  SramMap(int64_t start_bytes, int64_t end_bytes) : start_bytes_(start_bytes), end_bytes_(end_bytes) {}

  // The first hole that is large enough. Failing that, with `takes_less`, the largest.
  std::optional<Reservation> reserve(double size_bytes, int first_step, int last_step, bool takes_less = false) {
    const auto wanted = static_cast<int64_t>(std::ceil(std::min(size_bytes, static_cast<double>(end_bytes_))));
    Reservation hole{0, 0, first_step, last_step};
    int64_t free_from = start_bytes_;
    const auto consider = [&](int64_t free_until) {
      if (hole.size_bytes >= wanted || free_until - free_from <= hole.size_bytes) return;
      hole.offset_bytes = free_from;
      hole.size_bytes = std::min(wanted, free_until - free_from);
    };
    for (const Reservation& other : by_offset_) {
      if (other.last_step < first_step || other.first_step > last_step) continue;
      consider(other.offset_bytes);
      free_from = std::max(free_from, other.offset_bytes + other.size_bytes);
    }
    consider(end_bytes_);
    if (hole.size_bytes == 0 || (hole.size_bytes < wanted && !takes_less)) return std::nullopt;
    by_offset_.insert(std::ranges::upper_bound(by_offset_, hole.offset_bytes, {}, &Reservation::offset_bytes), hole);
    return hole;
  }

  int64_t largest_hole_bytes(int first_step, int last_step) const {
    const auto hole =
        SramMap(*this).reserve(static_cast<double>(end_bytes_), first_step, last_step, /*takes_less=*/true);
    return hole ? hole->size_bytes : 0;
  }

 private:
  int64_t start_bytes_;
  int64_t end_bytes_;
  std::vector<Reservation> by_offset_;
};

// Short lives go first: they save the same traffic for each byte, and give the space back sooner.
void keep_temporaries(const Workload& workload, SramMap& sram, ChipPlan& plan) {
  struct Life {
    int value;
    int first_step;
    int last_step;
  };
  std::vector<Life> lives;
  std::vector<int> places(workload.values.size(), -1);
  for (int index = 0; index < std::ssize(workload.steps); ++index) {
    // The steps of a cascade all run at once.
    const Cascade* cascade = plan.steps[index].cascade < 0 ? nullptr : &plan.cascades[plan.steps[index].cascade];
    const int first_step = cascade != nullptr ? cascade->first_step : index;
    for (size_t number = 0; number < workload.steps[index].accesses.size(); ++number) {
      const Access& access = workload.steps[index].accesses[number];
      if (workload.values[access.value].kind != Value::Kind::kTemporary) continue;
      if (cascade != nullptr && cascade->layers[index - first_step].rings[number].is_inner) continue;
      int& place = places[access.value];
      if (place < 0) {
        place = static_cast<int>(lives.size());
        lives.push_back({access.is_write ? access.value : -1, first_step});
      }
      lives[place].last_step = cascade != nullptr ? cascade->last_step() : index;
    }
  }
  std::ranges::stable_sort(lives, {}, [](const Life& life) { return life.last_step - life.first_step; });
  for (const auto [value, first_step, last_step] : lives) {
    if (value >= 0) plan.on_chip[value] = sram.reserve(workload.values[value].size_bytes, first_step, last_step);
  }
}

// Cascades change the lives of the temporaries, so those are placed again. That may spill others, for a further round.
void add_cascades(const Workload& workload, const Target& target, SramMap& sram, ChipPlan& plan) {
  constexpr int kRounds = 4;
  std::vector<bool> spills(workload.values.size());
  std::vector<bool> is_in_ring(spills.size());
  for (int round = 0; round < kRounds; ++round) {
    bool spills_more = false;
    for (size_t value = 0; value < spills.size(); ++value) {
      const Value& own = workload.values[value];
      if (own.kind != Value::Kind::kTemporary || own.size_bytes == 0 || plan.on_chip[value]) continue;
      if (!spills[value] && !is_in_ring[value]) spills[value] = spills_more = true;
    }
    if (!spills_more) return;
    plan.cascades = choose_cascades(workload, target, plan.tile_area_bytes, spills);
    if (plan.cascades.empty()) return;
    is_in_ring.assign(spills.size(), false);
    for (StepPlan& step : plan.steps) step.cascade = -1;
    for (int number = 0; number < std::ssize(plan.cascades); ++number) {
      const Cascade& cascade = plan.cascades[number];
      for (int index = cascade.first_step; index <= cascade.last_step(); ++index) {
        plan.steps[index].cascade = number;
        for (const Access& access : workload.steps[index].accesses) {
          if (access.is_write && index < cascade.last_step()) is_in_ring[access.value] = true;
        }
      }
    }
    sram = SramMap(plan.tile_area_bytes, target.sram.size_bytes);
    std::ranges::fill(plan.on_chip, std::nullopt);
    keep_temporaries(workload, sram, plan);
  }
}

// A lone layer is an eager op, after which the next layer takes the chip.
bool has_several_layers(const Workload& workload, const Target& target) {
  if (std::ranges::count(workload.values, Value::Kind::kWeight, &Value::kind) > 1) return true;
  const auto is_layer = [](const Step& step) { return step.kind == Step::Kind::kProduct || step.multiply_adds > 0; };
  return target.sram.tiles != Target::Tiles::kFlat && std::ranges::count_if(workload.steps, is_layer) > 1;
}

void keep_whole(const Workload& workload, Value::Kind kind, SramMap& sram, ChipPlan& plan) {
  for (size_t value = 0; value < workload.values.size(); ++value) {
    if (workload.values[value].kind != kind) continue;
    plan.on_chip[value] =
        sram.reserve(workload.values[value].size_bytes, 0, static_cast<int>(workload.steps.size()) - 1);
  }
}

// What room is left goes to the first columns of the weights that did not fit.
void keep_columns(const Workload& workload, SramMap& sram, ChipPlan& plan) {
  const int last_step = static_cast<int>(workload.steps.size()) - 1;
  int64_t room_bytes = sram.largest_hole_bytes(0, last_step);
  for (int index = 0; index <= last_step; ++index) {
    const Step& step = workload.steps[index];
    StepPlan& own = plan.steps[index];
    for (int number = 0; number < std::ssize(step.accesses) && !own.kept; ++number) {
      const Access& access = step.accesses[number];
      if (workload.values[access.value].kind != Value::Kind::kWeight || !plan.is_in_dram(access) ||
          own.tiling.count(kColumns) == 1 || (own.tiling.axes_of(access) & axis_bit(kColumns)) == 0) {
        continue;
      }
      const int64_t width = own.tiling.tile[kColumns];
      const double tile_bytes =
          access.size_bytes * static_cast<double>(width) / static_cast<double>(own.tiling.sizes[kColumns]);
      const int64_t tiles =
          std::min(static_cast<int64_t>(static_cast<double>(room_bytes) / tile_bytes), own.tiling.count(kColumns) - 1);
      if (tiles == 0) continue;
      if (const auto place = sram.reserve(static_cast<double>(tiles) * tile_bytes, 0, last_step))
        own.kept = {number, tiles * width, *place};
      room_bytes = sram.largest_hole_bytes(0, last_step);
    }
  }
}

// Each product's first tile may start to arrive with the product before it. So there is one prefetch at a time.
void add_prefetches(const Workload& workload, SramMap& sram, ChipPlan& plan) {
  std::vector<int> last_writes(workload.values.size(), -1);
  int from = 0;
  for (int index = 0; index < std::ssize(workload.steps); ++index) {
    const Step& step = workload.steps[index];
    StepPlan& own = plan.steps[index];
    if (own.cascade >= 0) from = index + 1;
    if (step.kind != Step::Kind::kElementwise && index > from) {
      double size_bytes = 0;
      for (int number = 0; number < std::ssize(step.accesses); ++number) {
        const Access& access = step.accesses[number];
        if (access.is_write || !plan.is_in_dram(access) || last_writes[access.value] >= from || own.keeps(number, 0))
          continue;
        own.prefetched.push_back(number);
        size_bytes += own.tiling.share(step, access, own.tiling.tile);
      }
      own.prefetch = sram.reserve(size_bytes, from, index, /*takes_less=*/true);
      if (!own.prefetch) own.prefetched.clear();
      from = index;
    }
    for (const Access& access : step.accesses) {
      if (access.is_write) last_writes[access.value] = index;
    }
  }
}

}  // namespace

ChipPlan plan_chip(const Workload& workload, const Target& target) {
  ChipPlan plan{std::min(target.sram.tile_bytes, target.sram.size_bytes / 2)};
  plan.on_chip.resize(workload.values.size());
  plan.steps.resize(workload.steps.size());
  SramMap sram(plan.tile_area_bytes, target.sram.size_bytes);
  keep_temporaries(workload, sram, plan);
  if (target.sram.tiles == Target::Tiles::kCascades) add_cascades(workload, target, sram, plan);
  const bool keeps_weights = target.sram.keeps_weights && has_several_layers(workload, target);
  const bool keeps_parts = keeps_weights && target.sram.tiles != Target::Tiles::kFlat;
  if (keeps_parts) keep_whole(workload, Value::Kind::kParameter, sram, plan);
  if (keeps_weights) keep_whole(workload, Value::Kind::kWeight, sram, plan);
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    const Step& step = workload.steps[index];
    plan.steps[index].tiling =
        plan.steps[index].cascade < 0 ? choose_tiling(step, target, plan) : whole_tiling(step, target, true);
  }
  if (keeps_parts) keep_columns(workload, sram, plan);
  if (!has_commanded_beats(target)) add_prefetches(workload, sram, plan);
  verify(workload, target, plan);
  return plan;
}

bool share_plans(const Target& a, const Target& b) {
  const auto shape = [](const Target& target) {
    const Target::Matrix& array = target.matrix;
    const Target::Sram& sram = target.sram;
    return std::tie(array.rows, array.columns, array.dataflow, array.packs_taps, sram.size_bytes, sram.tile_bytes,
                    sram.keeps_weights, sram.tiles, sram.stream_bytes, target.dram.burst_bytes,
                    target.dram.command_bytes);
  };
  if ((a.sram.prices_tiles || b.sram.prices_tiles) && a.json != b.json) return false;
  const auto on_one_engine = [](double first, double second) { return (first > 0) == (second > 0); };
  return shape(a) == shape(b) && std::ranges::equal(a.matrix.rates, b.matrix.rates, on_one_engine);
}

std::vector<Reservation> reservations(const ChipPlan& plan) {
  std::vector<Reservation> all;
  for (const std::optional<Reservation>& place : plan.on_chip) {
    if (place) all.push_back(*place);
  }
  for (const StepPlan& step : plan.steps) {
    if (step.prefetch) all.push_back(*step.prefetch);
    if (step.kept) all.push_back(step.kept->place);
  }
  return all;
}

double peak_sram_bytes(const Workload& workload, const ChipPlan& plan) {
  std::vector<double> changes(plan.steps.size() + 1);
  for (const Reservation& place : reservations(plan)) {
    changes[place.first_step] += static_cast<double>(place.size_bytes);
    changes[place.last_step + 1] -= static_cast<double>(place.size_bytes);
  }
  double held_bytes = 0;
  double peak_bytes = 0;
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    const StepPlan& own = plan.steps[index];
    const double tile_bytes = own.cascade >= 0 ? static_cast<double>(plan.cascades[own.cascade].size_bytes)
                                               : tile_footprint_bytes(workload.steps[index], own.tiling, plan);
    held_bytes += changes[index];
    peak_bytes = std::max(peak_bytes, held_bytes + std::min(tile_bytes, static_cast<double>(plan.tile_area_bytes)));
  }
  return peak_bytes;
}

std::string dump(const Workload& workload, const ChipPlan& plan) {
  std::ostringstream out;
  out << "tiles: sram 0, " << plan.tile_area_bytes
      << " bytes. Axes: batch, rows, columns, depth, and an image's lines.\n";
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    const Step& step = workload.steps[index];
    const auto& [tiling, prefetch, prefetched, kept, cascade] = plan.steps[index];
    out << step.instruction << ": " << step.name << ", tile";
    for (int axis = kBatch; axis <= kDepth; ++axis) out << ' ' << tiling.tile[axis] << '/' << tiling.sizes[axis];
    if (cascade >= 0) {
      const Cascade& whole = plan.cascades[cascade];
      out << ", in cascade " << cascade << " by " << whole.layers[index - whole.first_step].pace.per_stripe << " lines";
    } else if (tiling.sizes[kLines] > 1) {
      out << ' ' << tiling.tile[kLines] << '/' << tiling.sizes[kLines];
    }
    if (kept) out << ", keeps " << kept->columns << " columns at sram " << kept->place.offset_bytes;
    for (const Access& access : step.accesses) {
      out << (access.is_write ? ", writes v" : ", reads v") << access.value;
      if (const auto& place = plan.on_chip[access.value]) out << " at sram " << place->offset_bytes;
    }
    if (prefetch) {
      out << ", prefetches " << prefetch->size_bytes << " bytes from instruction "
          << workload.steps[prefetch->first_step].instruction << " on";
    }
    out << '\n';
  }
  return out.str();
}

}  // namespace npu::timing
