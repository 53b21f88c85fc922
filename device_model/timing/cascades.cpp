#include "device_model/timing/cascades.h"

#include <cmath>

namespace npu::timing {
namespace {

constexpr int kMaxLayers = 16;
// A cascade is priced stripe by stripe.
constexpr int64_t kMaxLines = 1 << 14;

struct Place {
  int step;
  int access;
};

class CascadeBuilder {
 public:
  CascadeBuilder(const Workload& workload, const Target& target, int64_t area_bytes)
      : workload_(workload), target_(target), area_bytes_(area_bytes), users_(workload.values.size()) {
    for (int step = 0; step < std::ssize(workload.steps); ++step) {
      for (int access = 0; access < std::ssize(workload.steps[step].accesses); ++access) {
        users_[workload.steps[step].accesses[access].value].push_back({step, access});
      }
    }
  }

  bool slides(int index) const {
    const Step& step = workload_.steps[index];
    return step.nest && step.nest->slide && step.nest->slide->y.results > 1 &&
           std::max(step.nest->slide->y.inputs, step.nest->slide->y.results) <= kMaxLines;
  }

  // Whether all that the step writes is images which only the steps up to `last` read, line for line.
  bool feeds(int index, int last) const {
    if (!slides(index) || down(index).images != down(last).images) return false;
    return std::ranges::all_of(workload_.steps[index].accesses, [&](const Access& written) {
      if (!written.is_write) return true;
      const auto follows = [&](Place user) {
        const Access& other = access_at(user);
        return &other == &written || (!other.is_write && user.step > index && user.step <= last &&
                                      other.box.image == written.box.image && other.dtype == written.dtype);
      };
      return workload_.values[written.value].kind == Value::Kind::kTemporary && written.box.image &&
             users_[written.value].size() > 1 && std::ranges::all_of(users_[written.value], follows);
    });
  }

  // Earlier steps may still need what it would overwrite.
  bool overwrites(int index) const {
    return std::ranges::any_of(workload_.steps[index].accesses, [&](const Access& access) {
      return access.is_write && workload_.values[access.value].is_state;
    });
  }

  double saved_bytes(int index, const std::vector<bool>& spills) const {
    double total = 0;
    for (const Access& access : workload_.steps[index].accesses) {
      if (!access.is_write || !spills[access.value]) continue;
      total += access.size_bytes * static_cast<double>(users_[access.value].size());
    }
    return total;
  }

  // The fewest lines for the last step that still give each of the steps' arrays a full pass.
  std::optional<Cascade> thinnest(int first, int last) const {
    const std::optional<Cascade> by_lines = build(first, last, 1);
    if (!by_lines) return std::nullopt;
    int64_t lines = 1;
    for (int index = first; index <= last; ++index) {
      if (workload_.steps[index].kind != Step::Kind::kProduct) continue;
      const int64_t pixels =
          by_lines->layers[index - first].pace.per_stripe * workload_.steps[index].nest->sizes[kRows];
      lines = std::max(lines, ceil_div(target_.matrix.rows, pixels));
    }
    if (lines > down(last).results) return std::nullopt;
    return lines == 1 ? by_lines : build(first, last, lines);
  }

  // Thick stripes fill the arrays best, but the first load and the last store overlap with nothing.
  Cascade thickened(Cascade cascade) const {
    constexpr int64_t kFewestStripes = 4;
    const int last = cascade.last_step();
    for (int64_t lines = 2 * cascade.layers.back().pace.per_stripe; lines * kFewestStripes <= down(last).results;
         lines *= 2) {
      std::optional<Cascade> thicker = build(cascade.first_step, last, lines);
      if (!thicker) break;
      cascade = std::move(*thicker);
    }
    return cascade;
  }

 private:
  const Access& access_at(Place place) const { return workload_.steps[place.step].accesses[place.access]; }
  const SlideAxis& down(int index) const { return workload_.steps[index].nest->slide->y; }

  // The lines of an access at the pace of its step, and how far behind them the step still reads.
  std::pair<Pace, int64_t> demand(Place place, const Pace& pace) const {
    if (!access_at(place).box.is_windowed) return {pace, pace.lead};
    const SlideAxis& axis = down(place.step);
    const int64_t oldest = axis.window.source(pace.lead, 0);
    return {{pace.per_stripe * axis.window.stride, oldest - axis.window.stride + axis.reach(), axis.inputs}, oldest};
  }

  // From the last step back, each keeps ahead of its readers. Empty if they disagree on the speed.
  bool set_paces(Cascade& cascade, int64_t lines) const {
    const int first = cascade.first_step;
    cascade.layers.back().pace = {lines, 0, down(cascade.last_step()).results};
    for (int index = cascade.last_step() - 1; index >= first; --index) {
      Pace& pace = cascade.layers[index - first].pace;
      for (const Access& written : workload_.steps[index].accesses) {
        for (size_t user = 1; written.is_write && user < users_[written.value].size(); ++user) {
          const Place reader = users_[written.value][user];
          const Pace wanted = demand(reader, cascade.layers[reader.step - first].pace).first;
          if (wanted.per_stripe > kMaxLines || (pace.per_stripe != 0 && wanted.per_stripe != pace.per_stripe))
            return false;
          if (pace.per_stripe == 0 || wanted.lead > pace.lead) pace = wanted;
        }
      }
    }
    return true;
  }

  Ring ring_of(const Cascade& cascade, Place place) const {
    const Access& access = access_at(place);
    if ((access.box.axes & axis_bit(kLines)) == 0) return {.line_bytes = access.size_bytes};
    const auto pace_of = [&](int step) { return cascade.layers[step - cascade.first_step].pace; };
    auto [pace, oldest] = demand(place, pace_of(place.step));
    const bool is_inner = access.is_write && place.step < cascade.last_step();
    for (size_t user = 1; is_inner && user < users_[access.value].size(); ++user) {
      const Place reader = users_[access.value][user];
      oldest = std::min(oldest, demand(reader, pace_of(reader.step)).second);
    }
    // The DMA engine is a stripe ahead, or behind.
    const int64_t lines = pace.per_stripe * (is_inner ? 1 : 2) + std::max<int64_t>(pace.lead - oldest, 0);
    const Nest& nest = *workload_.steps[place.step].nest;
    double line_bytes =
        access.box.point_bytes * static_cast<double>(access.box.is_windowed ? nest.slide->x.inputs : nest.sizes[kRows]);
    for (const Axis axis : {kBatch, kColumns, kDepth}) {
      line_bytes *= (access.box.axes & axis_bit(axis)) != 0 ? static_cast<double>(nest.sizes[axis]) : 1;
    }
    return {0, std::min(lines, pace.lines), line_bytes, pace, is_inner};
  }

  std::optional<Cascade> build(int first, int last, int64_t lines) const {
    Cascade cascade{first, std::vector<Cascade::Layer>(last - first + 1), down(last).images};
    if (!set_paces(cascade, lines)) return std::nullopt;
    for (int index = first; index <= last; ++index) {
      for (int access = 0; access < std::ssize(workload_.steps[index].accesses); ++access) {
        std::vector<Ring>& rings = cascade.layers[index - first].rings;
        const Place writer = users_[access_at({index, access}).value][0];
        if (access_at(writer).is_write && writer.step >= first && writer.step < index) {
          rings.push_back(cascade.layers[writer.step - first].rings[writer.access]);
          continue;
        }
        Ring& ring = rings.emplace_back(ring_of(cascade, {index, access}));
        const double size_bytes = std::ceil(static_cast<double>(std::max<int64_t>(ring.lines, 1)) * ring.line_bytes);
        if (size_bytes > static_cast<double>(area_bytes_ - cascade.size_bytes)) return std::nullopt;
        ring.offset_bytes = cascade.size_bytes;
        cascade.size_bytes += static_cast<int64_t>(size_bytes);
        if (ring.lines == 0) continue;
        const auto [per_stripe, lead, all] = ring.pace;
        cascade.first_stripe = std::min(cascade.first_stripe, 1 - ceil_div(std::max<int64_t>(lead, 0), per_stripe));
        cascade.last_stripe = std::max(cascade.last_stripe, ceil_div(all - lead, per_stripe));
      }
    }
    if (cascade.last_stripe - cascade.first_stripe > 4 * kMaxLines) return std::nullopt;
    return cascade;
  }

  const Workload& workload_;
  const Target& target_;
  int64_t area_bytes_;
  std::vector<std::vector<Place>> users_;  // By value, in order.
};

}  // namespace

std::vector<Cascade> choose_cascades(const Workload& workload, const Target& target, int64_t area_bytes,
                                     const std::vector<bool>& spills) {
  struct Best {
    double saved_bytes = 0;
    std::optional<Cascade> ending;
  };
  const CascadeBuilder builder(workload, target, area_bytes);
  const int count = static_cast<int>(workload.steps.size());
  std::vector<Best> best(count + 1);  // For the steps before each.
  for (int last = 0; last < count; ++last) {
    best[last + 1].saved_bytes = best[last].saved_bytes;
    if (!builder.slides(last) || builder.overwrites(last)) continue;
    double saved_bytes = 0;
    for (int first = last - 1; first >= 0 && last - first < kMaxLayers && builder.feeds(first, last); --first) {
      saved_bytes += builder.saved_bytes(first, spills);
      if (best[first].saved_bytes + saved_bytes <= best[last + 1].saved_bytes) continue;
      if (std::optional<Cascade> cascade = builder.thinnest(first, last)) {
        best[last + 1] = {best[first].saved_bytes + saved_bytes, std::move(cascade)};
      }
    }
  }
  std::vector<Cascade> cascades;
  for (int end = count; end > 0; end = best[end].ending ? best[end].ending->first_step : end - 1) {
    if (best[end].ending) cascades.push_back(builder.thickened(*best[end].ending));
  }
  std::ranges::reverse(cascades);
  return cascades;
}

}  // namespace npu::timing
