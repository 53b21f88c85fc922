#include "compiler/plan/bindings.h"

#include <numeric>

namespace npu::compiler {

Bindings bind_buffers(const Schedule& schedule, const MemoryPlan& plan, std::span<const size_t> piece_counts) {
  Bindings bindings{.constant_count = std::ssize(piece_counts)};
  bindings.places.reserve(schedule.buffer_count());
  const auto join = [&](size_t count) {
    Parameter whole{schedule.arguments[bindings.places.size()].kind};
    for (size_t piece = 0; piece < count; ++piece) {
      const Size size_bytes = schedule.arguments[bindings.places.size()].size_bytes;
      bindings.places.push_back({std::ssize(bindings.arguments), whole.size_bytes});
      whole.size_bytes += size_bytes;
    }
    bindings.arguments.push_back(whole);
  };
  const size_t pieces = std::reduce(piece_counts.begin(), piece_counts.end());
  while (bindings.places.size() + pieces < schedule.arguments.size()) join(1);
  for (const size_t count : piece_counts) join(count);
  for (const Size offset_bytes : plan.offset_bytes) bindings.places.push_back({bindings.arena(), offset_bytes});
  return bindings;
}

void bind_operands(Task& task, const Bindings& bindings) {
  for_each_use(task, [&](sized::Operand& operand, isa::Access) {
    if (operand.buffer == isa::kNoBuffer) return;
    const auto& [binding, offset_bytes] = bindings.places[operand.buffer];
    operand.offset += offset_bytes / size_bytes(operand.dtype);
    operand.buffer = binding;
  });
}

}  // namespace npu::compiler
