#include <numeric>

#include "compiler/plan/memory_plan.h"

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
std::vector<Lifetime> find_lifetimes(const Schedule& schedule, bool reuse, std::vector<size_t>& heads) {
  const size_t base = schedule.arguments.size();
  std::vector<Lifetime> lifetimes(schedule.temporary_bytes.size());
  std::vector<int> writes(lifetimes.size());
  for (int place = 0; place < std::ssize(schedule.tasks); ++place) {
    isa::for_each_operand(schedule.tasks[place].instruction, [&](const sized::Operand& operand, isa::Access access) {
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
      heads[out - base] = heads[*input - base];
      lifetimes[heads[out - base]].last = lifetimes[out - base].last;
      lifetimes[out - base] = {};
    }
  }
  return lifetimes;
}

// Gives each lifetime in turn the lowest offset that is free throughout it.
Placement place_in_order(const std::vector<Lifetime>& lifetimes, const std::vector<size_t>& order, size_t task_count) {
  using Range = std::pair<int64_t, int64_t>;
  Placement plan{Dims(lifetimes.size())};
  std::vector<std::vector<Range>> live_at(task_count);
  std::vector<std::vector<Range>> born_at(task_count);
  for (const size_t index : order) {
    const auto [bytes, first, last] = lifetimes[index];
    const int64_t size = bytes.example();
    std::vector<Range> taken = live_at[first];
    for (int place = first + 1; place <= last; ++place) {
      taken.insert(taken.end(), born_at[place].begin(), born_at[place].end());
    }
    std::ranges::sort(taken);
    int64_t offset = 0;
    for (const auto& [start, end] : taken) {
      if (start < offset + size) offset = std::max(offset, end);
    }
    for (int place = first; place <= last; ++place) live_at[place].emplace_back(offset, offset + size);
    born_at[first].emplace_back(offset, offset + size);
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
  for (int attempt = 1; attempt < kMaxAttempts && best.arena_bytes > least_bytes; ++attempt) {
    std::ranges::stable_partition(order, [&](size_t index) {
      return latest.offset_bytes[index] + lifetimes[index].size_bytes.example() == latest.arena_bytes;
    });
    latest = place_in_order(lifetimes, order, task_count);
    if (latest.arena_bytes < best.arena_bytes) best = latest;
  }
  return best;
}

// Rests each lifetime on those that the placement has below it, which is safe whatever their sizes turn out to be.
MemoryPlan stack(const std::vector<Lifetime>& lifetimes, const Placement& placement, size_t task_count) {
  std::vector<size_t> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t index) { return placement.offset_bytes[index]; });
  // In blocks, so that every offset is plainly a multiple of any element's size.
  Shape tops(task_count);
  const auto highest = [](std::span<Size> some) {
    Size top;
    for (size_t place = 0; place < some.size(); ++place) {
      if (place == 0 || !is_same(some[place], some[place - 1])) top = larger(top, some[place]);
    }
    return top;
  };
  MemoryPlan plan{Shape(lifetimes.size())};
  for (const size_t index : order) {
    const auto [size, first, last] = lifetimes[index];
    if (first < 0) continue;
    const std::span<Size> during = std::span(tops).subspan(first, last - first + 1);
    const Size offset = highest(during);
    std::ranges::fill(during, offset + size / kAlignmentBytes);
    plan.offset_bytes[index] = offset * kAlignmentBytes;
  }
  plan.arena_bytes = highest(tops) * kAlignmentBytes;
  return plan;
}

}  // namespace

MemoryPlan plan_memory(const Schedule& schedule, bool reuse) {
  std::vector<size_t> heads;
  const std::vector<Lifetime> lifetimes = find_lifetimes(schedule, reuse, heads);
  const int64_t peak = peak_live_bytes(lifetimes, schedule.tasks.size());
  MemoryPlan plan;
  if (reuse) {
    plan = stack(lifetimes, place(lifetimes, schedule.tasks.size(), peak), schedule.tasks.size());
    for (size_t index = 0; index < heads.size(); ++index) plan.offset_bytes[index] = plan.offset_bytes[heads[index]];
  } else {
    for (const Lifetime& lifetime : lifetimes) {
      plan.offset_bytes.push_back(plan.arena_bytes);
      plan.arena_bytes += lifetime.size_bytes;
    }
  }
  plan.peak_live_bytes = peak;
  return plan;
}

}  // namespace npu::compiler
