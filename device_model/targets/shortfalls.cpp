#include "device_model/targets/shortfalls.h"

#include "device_model/isa/code_steps.h"
#include "device_model/isa/codec.h"
#include "device_model/isa/facts.gen.h"

namespace npu {
namespace {

template <class Kind>
std::vector<std::string_view> ops_needed_by(const Kind& instruction) {
  std::vector<std::string_view> ops{isa::counts_as(instruction)};
  Kind::fields(instruction, [&]<class Field>(const char*, const Field& field, isa::Access) {
    if constexpr (std::is_same_v<Field, isa::VectorProgram>) {
      const std::vector<bool> is_table = isa::find_table_steps(field);
      for (size_t place = 0; place < field.size(); ++place) {
        const std::string_view op = name_of(field[place].op);
        if (!is_table[place] && std::ranges::count(ops, op) == 0) ops.push_back(op);
      }
    }
  });
  return ops;
}

}  // namespace

std::vector<Shortfall> find_shortfalls(const Program& program, const Target& target) {
  std::vector<Shortfall> shortfalls;
  if (target.unsupported_ops.empty()) return shortfalls;
  int index = 0;
  for (const isa::Instruction& instruction : isa::decode(program.words)) {
    for (const std::string_view op : std::visit([](const auto& kind) { return ops_needed_by(kind); }, instruction)) {
      if (std::optional<std::string> reason = why_lacking(target, op))
        shortfalls.push_back({index, std::move(*reason)});
    }
    ++index;
  }
  return shortfalls;
}

}  // namespace npu
