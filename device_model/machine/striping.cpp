#include "device_model/machine/striping.h"

#include <utility>

#include "device_model/isa/codec.h"

namespace npu {
namespace {

// Past this many instructions, bytes that have not been overwritten are taken to be needed.
constexpr size_t kMaxSearch = 2048;

struct Bytes {
  int64_t begin;
  int64_t end;

  static Bytes spanned_by(const isa::Operand& operand) {
    return {operand.offset * size_bytes(operand.dtype), operand.end_bytes()};
  }
  bool meets(const Bytes& other) const { return begin < other.end && other.begin < end; }
};

// Whether the operand has every element between its first and its last.
bool fills_its_span(const isa::Operand& operand) {
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (int64_t axis = 0; axis < operand.rank(); ++axis) {
    if (operand.sizes[axis] > 1) axes.emplace_back(operand.strides[axis], operand.sizes[axis]);
  }
  std::ranges::sort(axes);
  int64_t filled = 1;
  for (const auto& [stride, size] : axes) {
    if (stride != filled) return false;
    filled *= size;
  }
  return true;
}

// A scatter writes only some of its target, and a program need not store to each of its outputs.
bool writes_all_of(const isa::Instruction& instruction, const isa::Operand& operand) {
  const auto stores = [&](const isa::VectorProgram& program, const std::vector<isa::Operand>& outputs) {
    return std::ranges::any_of(program, [&](const isa::Step& step) {
      return step.op == VectorOp::kStore && &outputs[step.immediate] == &operand;
    });
  };
  const auto writes = [&]<class Kind>(const Kind& fields) {
    if constexpr (requires { fields.epilogue; }) return stores(fields.epilogue, fields.outputs);
    if constexpr (requires { fields.program; }) return stores(fields.program, fields.outputs);
    return !std::is_same_v<Kind, isa::Scatter>;
  };
  return fills_its_span(operand) && std::visit(writes, instruction);
}

// Whether anything but the second instruction's image, its first operand, may read what the first one writes.
bool is_read_elsewhere(std::span<const isa::Instruction> program, int64_t arena) {
  std::vector<Bytes> surviving;
  bool is_read = false;
  isa::for_each_operand(program[0], [&](const isa::Operand& operand, isa::Access access) {
    if (access != isa::Access::kWrite) return;
    surviving.push_back(Bytes::spanned_by(operand));
    is_read |= operand.buffer != arena;
  });
  bool is_image = true;
  for (size_t index = 1; index < program.size() && !is_read && !surviving.empty(); ++index) {
    if (index > kMaxSearch || std::holds_alternative<isa::Jump>(program[index])) return true;
    std::vector<Bytes> overwritten;
    isa::for_each_operand(program[index], [&](const isa::Operand& operand, isa::Access access) {
      if (std::exchange(is_image, false) || operand.buffer != arena) return;
      const Bytes bytes = Bytes::spanned_by(operand);
      if (access == isa::Access::kRead) {
        is_read |= std::ranges::any_of(surviving, [&](const Bytes& each) { return each.meets(bytes); });
      } else if (writes_all_of(program[index], operand)) {
        overwritten.push_back(bytes);
      }
    });
    for (const Bytes& hole : overwritten) {
      for (const Bytes& each : std::exchange(surviving, {})) {
        if (each.begin < hole.begin) surviving.push_back({each.begin, std::min(each.end, hole.begin)});
        if (each.end > hole.end) surviving.push_back({std::max(each.begin, hole.end), each.end});
      }
    }
  }
  return is_read;
}

}  // namespace

std::vector<std::unique_ptr<const Stripes>> find_stripes(std::span<const isa::Instruction> program, int64_t arena) {
  const auto passes_on = [&](size_t index) {
    return index + 1 < program.size() && Stripes::can_join(program[index], program[index + 1]) &&
           !is_read_elsewhere(program.subspan(index), arena);
  };
  std::vector<std::unique_ptr<const Stripes>> found(program.size());
  size_t taken = 0;
  for (size_t index = 0; index < program.size(); ++index) {
    if (!Stripes::is_depthwise(program[index])) continue;
    const size_t first = index > taken && passes_on(index - 1) ? index - 1 : index;
    const size_t end = index + (passes_on(index) ? 2 : 1);
    if (end - first > 1) found[first] = Stripes::plan(program.subspan(first, end - first));
    if (found[first]) taken = end;
  }
  return found;
}

}  // namespace npu
