#include "compiler/passes/passes.h"

namespace npu::compiler {
namespace {

// Whether the copy moves the whole of its source's buffer, as one run of bytes.
bool moves_whole_buffer(const sized::Vector& copy, Size source_bytes) {
  Shape sizes = copy.outputs[0].sizes;
  std::array strides{copy.inputs[0].strides, copy.outputs[0].strides};
  coalesce(sizes, strides);
  return is_same(element_count(sizes) * size_bytes(copy.inputs[0].dtype), source_bytes) &&
         (sizes.empty() || (is_same(strides[0], Shape{1}) && is_same(strides[1], Shape{1})));
}

}  // namespace

void elide_copies(Schedule& schedule) {
  std::vector<int> readers(schedule.buffer_count());
  for (const Task& task : schedule.tasks) {
    for_each_access(task, isa::Access::kRead, [&](const sized::Operand& operand) { ++readers[operand.buffer]; });
  }
  std::vector<Home> homes(schedule.buffer_count());
  const auto move_home = [&](sized::Operand& operand, isa::Access /*access*/) {
    if (operand.buffer == isa::kNoBuffer || homes[operand.buffer].buffer == isa::kNoBuffer) return;
    operand.offset += homes[operand.buffer].offset;
    operand.buffer = homes[operand.buffer].buffer;
  };
  // Backwards, so that a destination has already moved to its own final home.
  std::vector<Task> kept;
  for (auto task = schedule.tasks.rbegin(); task != schedule.tasks.rend(); ++task) {
    if (const sized::Vector* copy = as_plain_copy(task->instruction)) {
      const int64_t source = copy->inputs[0].buffer;
      sized::Operand out = copy->outputs[0];
      move_home(out, isa::Access::kWrite);
      // Other readers would be reading a buffer whose other pieces are still to be written.
      if (schedule.is_temporary(source) && homes[source].buffer == isa::kNoBuffer &&
          (readers[source] == 1 || is_same(schedule.size_bytes(source), schedule.size_bytes(out.buffer))) &&
          moves_whole_buffer(*copy, schedule.size_bytes(source))) {
        homes[source] = {out.buffer, out.offset, copy->outputs[0].buffer};
        continue;
      }
    }
    kept.push_back(std::move(*task));
  }
  std::ranges::reverse(kept);
  for (Task& task : kept) for_each_use(task, move_home);
  schedule.tasks = std::move(kept);
  schedule.homes = std::move(homes);
}

}  // namespace npu::compiler
