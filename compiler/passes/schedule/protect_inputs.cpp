#include "compiler/passes/passes.h"

namespace npu::compiler {
namespace {

// So that every step has read its inputs before a store overwrites them.
void move_stores_last(isa::VectorProgram& program) {
  isa::VectorProgram moved;
  Dims renumbered(program.size());
  for (const bool stores : {false, true}) {
    // The stores go backwards, which leaves the last value next to its own: it is then computed in place.
    for (size_t count = 0; count < program.size(); ++count) {
      const size_t index = stores ? program.size() - 1 - count : count;
      if ((program[index].op == VectorOp::kStore) != stores) continue;
      renumbered[index] = std::ssize(moved);
      for (int64_t& argument : moved.emplace_back(program[index]).arguments) argument = renumbered[argument];
    }
  }
  program = std::move(moved);
}

// Whether the task, which is the first to write `out`, can do so over the input.
bool can_overwrite(const Task& task, int64_t input, int64_t out) {
  const auto* scatter = std::get_if<sized::Scatter>(&task.instruction);
  const auto* vector = std::get_if<sized::Vector>(&task.instruction);
  const sized::Operand* written = scatter != nullptr ? &scatter->out : nullptr;
  if (vector != nullptr) {
    written = &*std::ranges::find(vector->outputs, out, &sized::Operand::buffer);
    const auto stores_input = [&](const isa::Step& step) {
      if (step.op != VectorOp::kStore) return false;
      const isa::Step& value = vector->program[step.arguments[0]];
      return value.op == VectorOp::kLoad && vector->inputs[value.immediate].buffer == input;
    };
    if (vector->outputs.size() > 1 && std::ranges::any_of(vector->program, stores_input)) return false;
  }
  bool is_safe = true;
  for_each_access(task, isa::Access::kRead, [&](const sized::Operand& read) {
    if (read.buffer != input) return;
    is_safe &= written != nullptr && (vector != nullptr || &read == &scatter->base) && is_same_walk(read, *written) &&
               std::ranges::equal(read.sizes, read.strides, [](auto size, auto step) { return size == 1 || step > 0; });
  });
  return is_safe;
}

// For each task, the output that it fills with what the same memory holds already, or no buffer.
std::vector<int64_t> find_idle_copies(const Schedule& schedule) {
  std::vector<int64_t> inputs(schedule.buffer_count(), isa::kNoBuffer);
  for (const auto& [input, out] : schedule.overwrites) inputs[out.buffer] = input;
  std::vector<int64_t> idle;
  std::vector<bool> is_changed(schedule.buffer_count());
  for (const Task& task : schedule.tasks) {
    const sized::Vector* copy = as_plain_copy(task.instruction);
    const bool is_idle = copy != nullptr && inputs[copy->outputs[0].buffer] == copy->inputs[0].buffer &&
                         is_same_walk(copy->inputs[0], copy->outputs[0]);
    idle.push_back(is_idle ? copy->outputs[0].buffer : isa::kNoBuffer);
    if (is_idle) continue;
    for_each_access(task, isa::Access::kWrite, [&](const sized::Operand& out) { is_changed[out.buffer] = true; });
  }
  // Every output has an instruction that writes it.
  std::ranges::replace_if(idle, [&](int64_t out) { return out >= 0 && !is_changed[out]; }, isa::kNoBuffer);
  return idle;
}

}  // namespace

void protect_inputs(Schedule& schedule) {
  const std::vector<int64_t> idle = find_idle_copies(schedule);
  std::vector<int64_t> first_write(schedule.buffer_count(), -1);
  std::vector<int64_t> last_read(schedule.buffer_count(), -1);
  for (int64_t place = 0; place < std::ssize(schedule.tasks); ++place) {
    if (idle[place] != isa::kNoBuffer) continue;
    const Task& task = schedule.tasks[place];
    for_each_access(task, isa::Access::kRead, [&](const sized::Operand& read) { last_read[read.buffer] = place; });
    for_each_access(task, isa::Access::kWrite, [&](const sized::Operand& written) {
      if (first_write[written.buffer] < 0) first_write[written.buffer] = place;
    });
  }
  std::vector<int64_t> stand_ins(schedule.buffer_count(), isa::kNoBuffer);
  std::vector<Task> copies;
  for (const auto& [input, out] : schedule.overwrites) {
    const int64_t place = first_write[out.buffer];
    Task& task = schedule.tasks[place];
    if (last_read[input] < place) continue;
    if (last_read[input] == place && can_overwrite(task, input, out.buffer)) {
      if (auto* vector = std::get_if<sized::Vector>(&task.instruction)) move_stores_last(vector->program);
      continue;
    }
    sized::Operand stand_in = out;
    stand_in.buffer = stand_ins[out.buffer] = schedule.buffer_count();
    schedule.temporary_bytes.push_back(schedule.size_bytes(out.buffer));
    const isa::VectorProgram move{{VectorOp::kLoad, out.dtype}, {VectorOp::kStore, out.dtype, {0}}};
    copies.push_back({sized::Vector{{out}, {stand_in}, move}, task.origins});
  }
  std::vector<Task> kept;
  for (size_t place = 0; place < idle.size(); ++place) {
    if (idle[place] < 0 || stand_ins[idle[place]] >= 0) kept.push_back(std::move(schedule.tasks[place]));
  }
  schedule.tasks = std::move(kept);
  for (Task& task : schedule.tasks) {
    for_each_use(task, [&](sized::Operand& operand, isa::Access /*access*/) {
      if (operand.buffer != isa::kNoBuffer && stand_ins[operand.buffer] >= 0)
        operand.buffer = stand_ins[operand.buffer];
    });
  }
  std::ranges::move(copies, std::back_inserter(schedule.tasks));
}

}  // namespace npu::compiler
