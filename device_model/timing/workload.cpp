#include "device_model/timing/workload.h"

#include <numeric>
#include <ranges>
#include <unordered_map>
#include <utility>

#include "device_model/isa/codec.h"
#include "device_model/timing/blocks.h"
#include "device_model/timing/unrolling.h"

namespace npu::timing {
namespace {

using Role = Use::Role;

DType wider(DType a, DType b) { return size_bytes(b) > size_bytes(a) ? b : a; }

// The type of the weights that a derived constant is made from, if they are floats.
std::optional<DType> source_type(const Program& derivation) {
  std::optional<DType> dtype;
  for (const isa::Instruction& instruction : isa::decode(derivation.words)) {
    isa::for_each_operand(instruction, [&](const isa::Operand& operand, isa::Access access) {
      const bool is_source = operand.buffer >= 0 && operand.buffer < std::ssize(derivation.arguments) - 1;
      if (access == isa::Access::kRead && is_source && is_float(operand.dtype)) {
        dtype = wider(dtype.value_or(operand.dtype), operand.dtype);
      }
    });
  }
  return dtype;
}

std::optional<Access::Image> image_of(const isa::Operand& operand, const Block& block, const Nest& nest) {
  if ((block.axes & axis_bit(kLines)) == 0) return std::nullopt;
  int64_t dense_stride = 1;
  int64_t channels = 1;
  for (const Axis loop : {kColumns, kDepth, kBatch, kRows, kLines}) {
    for (const Dimension& dimension : block.dimensions | std::views::reverse) {
      if (dimension.loop != loop || dimension.size == 1) continue;
      if (dimension.stride != dense_stride) return std::nullopt;
      dense_stride *= dimension.size;
    }
    if (loop == kBatch) channels = dense_stride;
  }
  const int64_t width = block.is_image ? nest.slide->x.inputs : nest.sizes[kRows];
  return Access::Image{operand.offset, dense_stride / channels / width, width, channels};
}

// False if the boxes would repeat elements, as under a partial broadcast.
bool set_box(Access& access, const Use& use, const Block& block, const Nest& nest) {
  access.box = {block.axes, static_cast<double>(block.point_elements * size_bytes(access.dtype)), block.is_image};
  for (const Dimension& dimension : block.dimensions) {
    if (access.folded.empty() && dimension.stride == 1 && dimension.size > 1) access.box.inner_axis = dimension.loop;
  }
  if (access.folded.empty()) access.box.image = image_of(*use.operand, block, nest);
  double whole_bytes = access.box.point_bytes;
  for (int axis = 0; axis < kAxisCount; ++axis) {
    whole_bytes *= (block.axes & axis_bit(axis)) != 0 ? static_cast<double>(nest.sizes[axis]) : 1;
  }
  return block.is_image || whole_bytes == access.size_bytes;
}

// A runtime quantises an input, and dequantises an output, as it hands them over. So they are staged as codes.
double staged_bytes(const Step& step, const Access& access) {
  const auto is_code = [](DType dtype) { return dtype == DType::kI8 || dtype == DType::kU8; };
  const double elements = access.size_bytes / static_cast<double>(size_bytes(access.dtype));
  const auto has_its_codes = [&](const Access& other) { return is_code(other.dtype) && other.size_bytes == elements; };
  const bool is_coded = is_code(step.dtype) ||
                        (step.kind == Step::Kind::kElementwise && std::ranges::any_of(step.accesses, has_its_codes));
  return is_float(access.dtype) && is_coded ? elements : access.size_bytes;
}

// Recovers the values of a program from the addresses that its instructions use. It relies on the compiler's rule
// that a temporary is wholly written before it is read.
class Dataflow {
 public:
  Dataflow(const Executable& executable, std::span<const uint64_t> addresses, std::optional<DType> precision)
      : executable_(executable), instructions_(isa::decode(executable.main.words)), precision_(precision) {
    for (const Argument& argument : executable.main.arguments) {
      values_.push_back({.parent = static_cast<int>(values_.size()), .end_bytes = argument.size_bytes});
    }
    std::unordered_map<uint64_t, size_t> by_address;
    for (size_t argument = 0; argument < std::min(addresses.size(), executable.argument_count()); ++argument) {
      const auto kind_of = [&](size_t which) { return executable.main.arguments[which].kind; };
      if (kind_of(argument) == Argument::Kind::kImmediate) continue;
      const size_t other = by_address.emplace(addresses[argument], argument).first->second;
      if (kind_of(other) != kind_of(argument)) values_[other].is_state = values_[argument].is_state = true;
    }
    for (const int place : unrolled(instructions_)) {
      const isa::Instruction& instruction = instructions_[place];
      tasks_.push_back({work_of(instruction, is_in_place(instruction, addresses))});
      tasks_.back().work.step.instruction = place;
      connect(tasks_.back());
      round_on_the_way_in(tasks_.back());
      // A chip has no use for the column sums, but their memory is free from here on.
      if (const auto* product = std::get_if<isa::IntegerConvolution>(&instruction)) value_of(product->totals, false);
    }
    for (size_t index = 0; index < tasks_.size(); ++index) {
      for (size_t use = 0; use < tasks_[index].values.size(); ++use) {
        int& value = tasks_[index].values[use];
        value = root_of(value);
        const bool is_write = tasks_[index].work.uses[use].role == Role::kWrite;
        (is_write ? values_[value].writes : values_[value].reads).push_back({index, use});
      }
    }
    for (size_t index = tasks_.size(); index-- > 0;) {
      if (is_unread(tasks_[index])) {
        fold(tasks_[index]);
      } else {
        fold_into_factors(tasks_[index]);
      }
    }
    for (Task& task : tasks_) fold_into_result(task);
  }

  Workload finish() {
    Workload workload;
    workload.values.resize(values_.size());
    for (size_t value = 0; value < values_.size(); ++value) {
      if (is_temporary(static_cast<int>(value))) workload.values[value].kind = Value::Kind::kTemporary;
      workload.values[value].is_state = values_[value].is_state;
    }
    for (size_t index = 0; index < tasks_.size(); ++index) {
      if (tasks_[index].is_folded) continue;
      workload.steps.push_back(finish(tasks_[index], workload.values));
    }
    classify_arguments(workload);
    return workload;
  }

 private:
  struct Place {
    size_t task;
    size_t use;
  };
  struct Found {
    int parent;  // Pieces that one instruction reads together are one value.
    int64_t start_bytes = 0;
    int64_t end_bytes = 0;
    bool is_read = false;
    bool is_state = false;
    std::vector<Place> writes;
    std::vector<Place> reads;
  };
  struct Task {
    InstructionWork work;
    std::vector<int> values;  // By use.
    bool is_folded = false;
    std::vector<std::vector<int>> through;  // By use: the tasks that were folded into it.
  };

  static bool is_in_place(const isa::Instruction& instruction, std::span<const uint64_t> addresses) {
    const auto* scatter = std::get_if<isa::Scatter>(&instruction);
    if (scatter == nullptr || scatter->base.offset != scatter->out.offset) return false;
    const int64_t base = scatter->base.buffer;
    const int64_t out = scatter->out.buffer;
    return base == out || (std::min(base, out) >= 0 && std::max(base, out) < std::ssize(addresses) &&
                           addresses[base] == addresses[out]);
  }

  bool is_temporary(int value) const { return value >= std::ssize(executable_.main.arguments); }
  int index_of(const Task& task) const { return static_cast<int>(&task - tasks_.data()); }
  Use& use_at(Place place) { return tasks_[place.task].work.uses[place.use]; }

  int root_of(int value) {
    while (values_[value].parent != value) value = values_[value].parent = values_[values_[value].parent].parent;
    return value;
  }

  void connect(Task& task) {
    std::vector<Use>& uses = task.work.uses;
    task.values.resize(uses.size());
    task.through.resize(uses.size());
    for (const bool writes : {false, true}) {
      for (size_t use = 0; use < uses.size(); ++use) {
        if ((uses[use].role == Role::kWrite) == writes) task.values[use] = value_of(*uses[use].operand, writes);
      }
    }
  }

  int value_of(const isa::Operand& operand, bool is_write) {
    const int64_t start = operand.offset * size_bytes(operand.dtype);
    const int64_t end = operand.end_bytes();
    if (operand.buffer >= 0 && !is_temporary(static_cast<int>(operand.buffer))) return static_cast<int>(operand.buffer);
    const auto overlaps = [&](int other) {
      return values_[other].start_bytes < end && start < values_[other].end_bytes;
    };
    int found = -1;
    if (is_write) {
      std::erase_if(live_, [&](int other) { return values_[other].is_read && overlaps(other); });
    } else {
      for (const int other : live_) {
        if (!overlaps(other)) continue;
        values_[other].is_read = true;
        if (found < 0) found = root_of(other);
        values_[root_of(other)].parent = found;
      }
    }
    if (found >= 0) return found;
    values_.push_back({static_cast<int>(values_.size()), start, end});
    return live_.emplace_back(values_.back().parent);
  }

  // A chip's driver rounds an input to its codes while it uploads it.
  void round_on_the_way_in(Task& task) const {
    if (!task.work.only_rounds || is_temporary(task.values[0])) return;
    task.work.uses[0].dtype = task.work.uses[1].dtype;
    task.work.only_rearranges = true;
  }

  // As the column sums are that only the host's integer kernels need.
  bool is_unread(const Task& task) const {
    if (std::holds_alternative<isa::Jump>(instructions_[task.work.step.instruction])) return false;
    for (size_t use = 0; use < task.values.size(); ++use) {
      const int value = task.values[use];
      if (task.work.uses[use].role == Role::kWrite && (!is_temporary(value) || !values_[value].reads.empty()))
        return false;
    }
    return true;
  }

  void fold(Task& task) {
    task.is_folded = true;
    for (const int value : task.values) {
      std::erase_if(values_[value].reads, [&](Place read) { return &tasks_[read.task] == &task; });
    }
  }

  // The DMA engine feeds an array from any layout, and the array widens for itself.
  void fold_into_factors(Task& task) {
    if (!task.work.only_rearranges) return;
    const DType from = task.work.uses[0].dtype;
    const DType to = task.work.uses[1].operand->dtype;
    Found& result = values_[task.values[1]];
    const auto is_factor = [&](Place read) { return use_at(read).role != Role::kRead; };
    if (!is_temporary(task.values[1]) || result.writes.size() != 1 || is_float(from) != is_float(to) ||
        size_bytes(from) > size_bytes(to) || (to == DType::kF64 && from != to) ||
        !std::ranges::all_of(result.reads, is_factor)) {
      return;
    }
    fold(task);
    for (const Place read : std::exchange(result.reads, {})) {
      Use& use = use_at(read);
      use.role = Role::kFactor;
      use.dtype = from;
      use.elements = std::min(use.elements, task.work.uses[0].elements);
      tasks_[read.task].values[read.use] = task.values[0];
      tasks_[read.task].through[read.use].push_back(index_of(task));
      values_[task.values[0]].reads.push_back(read);
    }
  }

  // Likewise it writes a result in any layout and type.
  void fold_into_result(Task& task) {
    if (!task.work.only_rearranges || task.is_folded || !is_temporary(task.values[0])) return;
    const Found& source = values_[task.values[0]];
    if (source.writes.size() != 1 || source.reads.size() != 1) return;
    const Place write = source.writes[0];
    Task& writer = tasks_[write.task];
    if (writer.work.step.kind == Step::Kind::kElementwise && writer.work.step.multiply_adds == 0) return;
    if (std::ranges::any_of(task.work.uses, [&](const Use& use) { return use.elements != use_at(write).elements; }))
      return;
    task.is_folded = true;
    use_at(write).dtype = task.work.uses[1].dtype;
    writer.values[write.use] = task.values[1];
    writer.through[write.use].push_back(index_of(task));
    for (Place& place : values_[task.values[1]].writes) {
      if (&tasks_[place.task] == &task) place = write;
    }
  }

  // The type in which a chip would hold the elements. Panels of f32 that came from elsewhere have none.
  std::optional<DType> held_type(const Use& use, int value) {
    if (use.role == Role::kWrite) return use.dtype;
    if (use.role == Role::kPanels && use.dtype == DType::kF32 && !is_temporary(value)) {
      const size_t constant = value - executable_.argument_count();
      return constant < executable_.constants.size() ? source_type(executable_.constants[constant].program)
                                                     : std::nullopt;
    }
    const std::vector<Place>& writes = values_[value].writes;
    if (!is_temporary(value) || writes.empty()) return use.dtype;
    return std::accumulate(writes.begin(), writes.end(), use_at(writes[0]).dtype,
                           [&](DType dtype, Place write) { return wider(dtype, use_at(write).dtype); });
  }

  DType narrowed(DType dtype) const {
    return precision_ && is_float(dtype) && size_bytes(dtype) >= size_bytes(*precision_) ? *precision_ : dtype;
  }

  Step finish(const Task& task, std::vector<Value>& values) {
    Step step = task.work.step;
    const std::optional<Blocks> blocks = blocks_of(instructions_[step.instruction], task.work);
    if (blocks) step.nest = blocks->nest;
    std::optional<DType> factors;
    for (size_t index = 0; index < task.values.size(); ++index) {
      const Use& use = task.work.uses[index];
      const int id = task.values[index];
      const DType dtype = narrowed(held_type(use, id).value_or(factors.value_or(use.dtype)));
      if (use.role == Role::kFactor || use.role == Role::kPanels) factors = wider(factors.value_or(dtype), dtype);
      const bool is_immediate = !is_temporary(id) && executable_.main.arguments[id].kind == Argument::Kind::kImmediate;
      if (is_immediate || use.elements == 0) continue;
      Access& access = step.accesses.emplace_back(
          Access{id, use.elements * static_cast<double>(size_bytes(dtype)), use.axes, use.role == Role::kWrite, dtype});
      access.use = static_cast<int>(index);
      const std::vector<int>& through = task.through[index];
      for (const int other : through) access.folded.push_back(tasks_[other].work.step.instruction);
      const Use& stored = through.empty() ? use : tasks_[through.back()].work.uses[access.is_write ? 1 : 0];
      if (use.role != Role::kPanels)
        access.run_bytes = static_cast<double>(run_elements(*stored.operand) * size_bytes(dtype));
      if (blocks && !set_box(access, use, blocks->uses[index], blocks->nest)) step.nest.reset();
      if (access.is_write) step.result_dtype = dtype;
      Value& value = values[id];
      if (is_temporary(id) && access.is_write) value.size_bytes += access.size_bytes;
      if (!is_temporary(id) && use.role == Role::kPanels) value = {Value::Kind::kWeight, access.size_bytes};
    }
    step.dtype = factors.value_or(narrowed(DType::kF32));
    return step;
  }

  // A program does not say which arguments are its inputs. They are taken to be those that change from row to row.
  void classify_arguments(Workload& workload) const {
    struct Seen {
      double staged_bytes = 0;
      double parameter_bytes = 0;
      bool is_other = false;
    };
    std::vector<Seen> seen(executable_.main.arguments.size());
    auto next_step = workload.steps.begin();
    for (const Task& task : tasks_) {
      if (task.is_folded) continue;
      const Step& step = *next_step++;
      const bool is_layer = step.kind == Step::Kind::kProduct || step.multiply_adds > 0;
      for (const Access& access : step.accesses) {
        if (workload.values[access.value].kind != Value::Kind::kArgument) continue;
        const Use& use = task.work.uses[access.use];
        const bool repeats =
            use.role == Role::kRead &&
            (is_layer ? (use.axes & axis_bit(kRows)) == 0 : use.elements < static_cast<double>(step.sizes[kRows]));
        Seen& own = seen[access.value];
        if (!repeats) own.staged_bytes = std::max(own.staged_bytes, staged_bytes(step, access));
        own.parameter_bytes += access.size_bytes;
        own.is_other |= !repeats || !is_layer;
      }
    }
    for (size_t argument = 0; argument < seen.size(); ++argument) {
      Value& value = workload.values[argument];
      if (value.is_state || seen[argument].parameter_bytes == 0) continue;
      workload.staged_bytes += seen[argument].staged_bytes;
      if (!seen[argument].is_other) value = {Value::Kind::kParameter, seen[argument].parameter_bytes};
    }
  }

  const Executable& executable_;
  const std::vector<isa::Instruction> instructions_;
  const std::optional<DType> precision_;
  std::vector<Task> tasks_;
  std::vector<Found> values_;  // The arguments, then each write to the arena.
  std::vector<int> live_;
};

}  // namespace

Workload describe(const Executable& executable, std::span<const uint64_t> addresses, std::optional<DType> precision) {
  return Dataflow(executable, addresses, precision).finish();
}

Workload with_weight_bits(Workload workload, int bits) {
  for (Step& step : workload.steps) {
    for (Access& access : step.accesses) {
      Value& value = workload.values[access.value];
      if (value.kind != Value::Kind::kWeight) continue;
      const double ratio = std::min(bits / (8 * static_cast<double>(size_bytes(access.dtype))), 1.0);
      access.box.point_bytes *= ratio;
      value.size_bytes = access.size_bytes *= ratio;
    }
  }
  return workload;
}

}  // namespace npu::timing
