#include <map>

#include "compiler/ir/errors.h"
#include "compiler/plan/memory_plan.h"

namespace npu::compiler {
namespace {

// Which temporaries the arena holds intact, as the tasks run.
class Arena {
 public:
  Arena(const Schedule& schedule, const MemoryPlan& plan) : schedule_(schedule), plan_(plan) {}

  int64_t start(int64_t buffer) const { return plan_.offset_bytes[buffer - schedule_.arguments.size()].example(); }
  int64_t end(int64_t buffer) const { return start(buffer) + schedule_.size_bytes(buffer).example(); }
  bool overlap(int64_t a, int64_t b) const { return start(a) < end(b) && start(b) < end(a); }
  bool holds(int64_t buffer) const {
    const auto found = intact_.find(start(buffer));
    return found != intact_.end() && found->second == buffer;
  }

  // Whatever the buffer overlaps is lost.
  void claim(int64_t buffer) {
    auto next = intact_.lower_bound(end(buffer));
    while (next != intact_.begin() && overlap(std::prev(next)->second, buffer)) next = intact_.erase(std::prev(next));
    intact_.emplace(start(buffer), buffer);
  }

 private:
  const Schedule& schedule_;
  const MemoryPlan& plan_;
  std::map<int64_t, int64_t> intact_;  // By start.
};

// The one overlap that the ISA allows: the last store, element for element over an input of its own program.
bool is_in_place(const Task& task, const Arena& arena, const sized::Operand& read, const sized::Operand& written) {
  const auto parts = program_of(task.instruction);
  if (!parts || &written != &parts->outputs[parts->steps.back().immediate] ||
      std::ranges::none_of(parts->inputs, [&](const sized::Operand& input) { return &input == &read; })) {
    return false;
  }
  return arena.start(read.buffer) == arena.start(written.buffer) &&
         size_bytes(read.dtype) == size_bytes(written.dtype) && is_same_walk(read, written) &&
         element_count(written.sizes).example() <= span_elements(written.sizes, written.strides).example();
}

}  // namespace

void verify(const Schedule& schedule, const MemoryPlan& plan) {
  NPU_VERIFY(plan.offset_bytes.size() == schedule.temporary_bytes.size(), "the memory plan is for another schedule");
  Arena arena(schedule, plan);
  std::vector<bool> was_written(schedule.buffer_count());
  for (size_t place = 0; place < schedule.tasks.size(); ++place) {
    const Task& task = schedule.tasks[place];
    std::vector<const sized::Operand*> reads;
    std::vector<const sized::Operand*> writes;
    for_each_use(task, [&](const sized::Operand& operand, isa::Access access) {
      if (schedule.is_temporary(operand.buffer)) (access == isa::Access::kRead ? reads : writes).push_back(&operand);
    });
    for (const sized::Operand* read : reads) {
      NPU_VERIFY(arena.holds(read->buffer), "task ", place, " reads buffer ", read->buffer, ", which was overwritten");
    }
    for (const sized::Operand* written : writes) {
      const int64_t buffer = written->buffer;
      NPU_VERIFY(arena.start(buffer) >= 0 && arena.end(buffer) <= plan.arena_bytes.example() &&
                     arena.start(buffer) % size_bytes(written->dtype) == 0,
                 "buffer ", buffer, " is outside the arena or misaligned");
      NPU_VERIFY(!was_written[buffer] || arena.holds(buffer), "earlier pieces of buffer ", buffer, " were overwritten");
      for (const sized::Operand* read : reads) {
        NPU_VERIFY(!arena.overlap(buffer, read->buffer) || is_in_place(task, arena, *read, *written), "task ", place,
                   " overwrites buffer ", read->buffer, " while it reads it");
      }
      was_written[buffer] = true;
      arena.claim(buffer);
    }
    for (const sized::Operand* written : writes) {
      NPU_VERIFY(arena.holds(written->buffer), "the outputs of task ", place, " overlap");
    }
  }
}

}  // namespace npu::compiler
