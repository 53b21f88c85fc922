#include <map>
#include <numeric>

#include "compiler/plan/memory_plan.h"
#include "compiler/plan/occupancy.h"

namespace npu::compiler {
namespace {

constexpr int64_t kAlignmentBytes = 64;

// Memory that is in use from one task to another, both included.
struct Lifetime {
  Size size_bytes;
  int first = -1;
  int last = -1;
};

// At the example sizes.
struct Placement {
  Dims offset_bytes;
  int64_t arena_bytes = 0;
  bool is_too_fragmented = false;  // To search through.
};

// The temporary that the task's last store can overwrite: one that dies here, and is read only where it is written.
std::optional<int64_t> overwritable_input(const Schedule& schedule, const Task& task, const auto& dies_here) {
  const auto parts = program_of(task.instruction);
  if (!parts) return std::nullopt;
  const sized::Operand& out = parts->outputs[parts->steps.back().immediate];
  for (size_t axis = 0; axis < out.sizes.size(); ++axis) {
    if (out.sizes[axis] > 1 && out.strides[axis] == 0) return std::nullopt;
  }
  for (const sized::Operand& input : parts->inputs) {
    if (!schedule.is_temporary(input.buffer) || !dies_here(input.buffer) ||
        size_bytes(input.dtype) != size_bytes(out.dtype) ||
        !is_same(schedule.size_bytes(input.buffer), schedule.size_bytes(out.buffer)) || !is_same_walk(input, out)) {
      continue;
    }
    int reads = 0;
    for_each_access(task, isa::Access::kRead,
                    [&](const sized::Operand& read) { reads += read.buffer == input.buffer ? 1 : 0; });
    if (reads == 1) return input.buffer;
  }
  return std::nullopt;
}

// Temporaries that overwrite each other in place are one lifetime, that of the first. `heads` names it for each.
std::vector<Lifetime> find_lifetimes(const Schedule& schedule, bool reuse, std::vector<size_t>& heads,
                                     std::vector<std::pair<int64_t, int64_t>>& in_place) {
  const size_t base = schedule.arguments.size();
  std::vector<Lifetime> lifetimes(schedule.temporary_bytes.size());
  std::vector<int> writes(lifetimes.size());
  for (int place = 0; place < std::ssize(schedule.tasks); ++place) {
    for_each_use(schedule.tasks[place], [&](const sized::Operand& operand, isa::Access access) {
      if (!schedule.is_temporary(operand.buffer)) return;
      Lifetime& lifetime = lifetimes[operand.buffer - base];
      lifetime = {round_up(schedule.size_bytes(operand.buffer), kAlignmentBytes),
                  lifetime.first < 0 ? place : lifetime.first, place};
      if (access == isa::Access::kWrite) ++writes[operand.buffer - base];
    });
  }
  heads.resize(lifetimes.size());
  std::iota(heads.begin(), heads.end(), 0);
  for (int place = 0; reuse && place < std::ssize(schedule.tasks); ++place) {
    const Task& task = schedule.tasks[place];
    const auto parts = program_of(task.instruction);
    const int64_t out = parts ? parts->outputs[parts->steps.back().immediate].buffer : isa::kNoBuffer;
    if (!schedule.is_temporary(out) || writes[out - base] != 1) continue;
    const auto dies_here = [&](int64_t buffer) { return lifetimes[heads[buffer - base]].last == place; };
    if (const std::optional<int64_t> input = overwritable_input(schedule, task, dies_here)) {
      in_place.emplace_back(out, *input);
      heads[out - base] = heads[*input - base];
      lifetimes[heads[out - base]].last = lifetimes[out - base].last;
      lifetimes[out - base] = {};
    }
  }
  return lifetimes;
}

// Gives each lifetime in turn the lowest offset that is free throughout it.
Placement place_in_order(const std::vector<Lifetime>& lifetimes, const std::vector<size_t>& order, size_t task_count) {
  Placement plan{Dims(lifetimes.size())};
  if (order.empty()) return plan;
  Occupancy arena(task_count);
  for (const size_t index : order) {
    const auto [bytes, first, last] = lifetimes[index];
    const int64_t size = bytes.example();
    const std::optional<int64_t> gap = arena.lowest_gap(first, last, size);
    const int64_t offset = gap ? *gap : arena.top(first, last);
    arena.take(first, last, offset, size);
    plan.is_too_fragmented |= !gap;
    plan.offset_bytes[index] = offset;
    plan.arena_bytes = std::max(plan.arena_bytes, offset + size);
  }
  return plan;
}

int64_t peak_live_bytes(const std::vector<Lifetime>& lifetimes, size_t task_count) {
  std::vector<int64_t> live(task_count + 1);
  for (const auto& [size, first, last] : lifetimes) {
    if (first < 0) continue;
    live[first] += size.example();
    live[last + 1] -= size.example();
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  return std::ranges::max(live);
}

// Largest first is usually perfect. When it is not, the lifetime that sticks out furthest goes first next time.
Placement place(const std::vector<Lifetime>& lifetimes, size_t task_count, int64_t least_bytes) {
  constexpr int kMaxAttempts = 12;
  std::vector<size_t> order;
  for (size_t index = 0; index < lifetimes.size(); ++index) {
    if (lifetimes[index].first >= 0) order.push_back(index);
  }
  std::ranges::stable_sort(order, std::greater(), [&](size_t index) { return lifetimes[index].size_bytes.example(); });
  Placement best = place_in_order(lifetimes, order, task_count);
  Placement latest = best;
  for (int attempt = 1; attempt < kMaxAttempts && best.arena_bytes > least_bytes && !latest.is_too_fragmented;
       ++attempt) {
    std::ranges::stable_partition(order, [&](size_t index) {
      return latest.offset_bytes[index] + lifetimes[index].size_bytes.example() == latest.arena_bytes;
    });
    latest = place_in_order(lifetimes, order, task_count);
    if (latest.arena_bytes < best.arena_bytes) best = latest;
  }
  return best;
}

// Rests each lifetime on those that the placement has below it, which is safe whatever their sizes turn out to be.
MemoryPlan stack(const std::vector<Lifetime>& lifetimes, const Placement& placement) {
  std::vector<size_t> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t index) { return placement.offset_bytes[index]; });
  // From each of these tasks to the next. In blocks, so that every offset is plainly a multiple of any element's size.
  std::map<int, Size> tops{{0, 0}};
  const auto split_at = [&](int place) {
    return tops.emplace(place, std::prev(tops.upper_bound(place))->second).first;
  };
  const auto highest = [](auto begin, auto end) {
    Size top;
    for (auto run = begin; run != end; ++run) {
      if (run == begin || !is_same(run->second, std::prev(run)->second)) top = larger(top, run->second);
    }
    return top;
  };
  MemoryPlan plan{Shape(lifetimes.size())};
  for (const size_t index : order) {
    const auto [size, first, last] = lifetimes[index];
    if (first < 0) continue;
    const auto begin = split_at(first);
    const auto end = split_at(last + 1);
    const Size offset = highest(begin, end);
    begin->second = offset + size / kAlignmentBytes;
    tops.erase(std::next(begin), end);
    plan.offset_bytes[index] = offset * kAlignmentBytes;
  }
  plan.arena_bytes = highest(tops.begin(), tops.end()) * kAlignmentBytes;
  return plan;
}

}  // namespace

MemoryPlan plan_memory(const Schedule& schedule, bool reuse) {
  std::vector<size_t> heads;
  std::vector<std::pair<int64_t, int64_t>> in_place;
  const std::vector<Lifetime> lifetimes = find_lifetimes(schedule, reuse, heads, in_place);
  const int64_t peak = peak_live_bytes(lifetimes, schedule.tasks.size());
  MemoryPlan plan;
  if (reuse) {
    plan = stack(lifetimes, place(lifetimes, schedule.tasks.size(), peak));
    for (size_t index = 0; index < heads.size(); ++index) plan.offset_bytes[index] = plan.offset_bytes[heads[index]];
  } else {
    for (const Lifetime& lifetime : lifetimes) {
      plan.offset_bytes.push_back(plan.arena_bytes);
      plan.arena_bytes += lifetime.size_bytes;
    }
  }
  plan.peak_live_bytes = peak;
  plan.in_place = std::move(in_place);
  return plan;
}

}  // namespace npu::compiler
