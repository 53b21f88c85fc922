#include "compiler/model/compilation.h"

#include <algorithm>

namespace npu::model {
namespace {

constexpr int64_t kDenseProbes = 2048;
constexpr int64_t kDenseProbesOfReads = 128;
constexpr int64_t kLargestProbe = (1 << 16) + 1;
constexpr size_t kMaxCorners = 4096;
constexpr int kMaxRefusals = 64;
// What these decide depends on the sizes, and another decision would store the weights a second time.
constexpr std::array kRepackingPasses{"merge_projections", "use_winograd"};

Dims values_along(const Variable& variable) {
  const Dimension& range = variable.range;
  const int64_t dense = variable.is_read ? kDenseProbesOfReads : kDenseProbes;
  Dims values;
  for (int64_t step = 0; step < dense && step <= range.most - range.least; ++step) {
    values.push_back(range.least + step);
  }
  for (int64_t power = dense; power < kLargestProbe; power *= 2) {
    for (const int64_t value : {power - 1, power, power + 1}) {
      if (range.least <= value && value <= range.most) values.push_back(value);
    }
  }
  return values;
}

Dims corners_of(const Variable& variable) {
  const auto& [name, least, most] = variable.range;
  Dims values{variable.example};
  const auto add = [&](int64_t value) {
    if (std::ranges::count(values, value) == 0) values.push_back(value);
  };
  for (int64_t step = 0; step < 4 && step <= most - least; ++step) add(least + step);
  if (most <= kLargestProbe) add(most);
  return values;
}

size_t count_new(const Module& module, const Compiled& compiled, const std::set<ConstantKey>& known) {
  return std::ranges::count_if(constant_keys(module, compiled.executable),
                               [&](const ConstantKey& key) { return !known.contains(key); });
}

Compiled with_fewest_new_constants(const Module& module, const Replay& replay, const std::set<ConstantKey>& known) {
  Compiled best = replay.compile({});
  for (const char* pass : kRepackingPasses) {
    const size_t count = count_new(module, best, known);
    if (known.empty() || count == 0) break;
    Compiled other = replay.compile({.disabled_passes = {pass}});
    if (count_new(module, other, known) < count) best = std::move(other);
  }
  return best;
}

}  // namespace

Compiled compile(const Module& module, const compiler::Options& options) {
  return Replay(module, module.example()).compile(options);
}

std::vector<ConstantKey> constant_keys(const Module& module, const GuardedExecutable& executable) {
  std::vector<const Stored*> arguments;
  for (int index = 0; index < std::ssize(module.statements()); ++index) {
    if (!std::holds_alternative<Call>(module.statements()[index].what)) arguments.push_back(module.stored_at({index}));
  }
  std::vector<ConstantKey> keys;
  for (const DerivedConstant& constant : executable.pattern.executable.constants) {
    keys.emplace_back().first = constant.program.words;
    for (const int source : constant.sources) keys.back().second.push_back(arguments.at(source));
  }
  return keys;
}

std::vector<Dims> probes(const std::vector<Variable>& variables) {
  Dims example;
  for (const Variable& variable : variables) example.push_back(variable.example);
  std::vector<Dims> points{example};
  std::vector<Dims> corners;
  for (size_t axis = 0; axis < variables.size(); ++axis) {
    for (const int64_t value : values_along(variables[axis])) points.emplace_back(example)[axis] = value;
    corners.push_back(corners_of(variables[axis]));
  }
  for (size_t number = 1; number < kMaxCorners; ++number) {
    Dims point(variables.size());
    size_t rest = number;
    for (size_t axis = variables.size(); axis-- > 0; rest /= corners[axis].size()) {
      point[axis] = corners[axis][rest % corners[axis].size()];
    }
    if (rest > 0) break;
    points.push_back(std::move(point));
  }
  return points;
}

std::string describe(const std::vector<Variable>& variables, const Dims& point) {
  std::string text;
  for (size_t index = 0; index < point.size(); ++index) {
    if (variables[index].range.name.empty()) continue;
    text += (text.empty() ? "" : ", ") + variables[index].range.name + " = " + std::to_string(point[index]);
  }
  return text;
}

Variants compile_all(const Module& module, std::set<ConstantKey>& constants) {
  Variants found;
  int refusals = 0;
  // Nobody gave an example of a size that the data chooses, or knows which of its values can occur.
  const bool has_reads = std::ranges::any_of(module.variables(), &Variable::is_read);
  std::string first_reason;
  const auto refuse = [&](const Dims& point, const char* reason) {
    const bool is_first = found.variants.empty();
    if (first_reason.empty()) first_reason = reason;
    if (has_reads || (!is_first && ++refusals <= kMaxRefusals)) return;
    compiler::fail<compiler::Unsupported>(
        "The program cannot run on the NPU",
        point.empty() ? "" : " at " + describe(module.variables(), point) + ", which its dimensions allow", ": ",
        reason, is_first ? "" : ". Export with dimensions that leave such sizes out, such as 2 * Dim(...).");
  };
  for (const Dims& point : probes(module.variables())) {
    const auto admits = [&](const Compiled& variant) { return variant.executable.admits(point); };
    if (std::ranges::any_of(found.variants, admits)) continue;
    std::optional<Replay> replay;
    try {
      replay.emplace(module, point);
    } catch (const BrokenCondition& broken) {
      if (found.variants.empty()) refuse(point, broken.what());
      if (std::ranges::count(found.conditions, broken.what()) == 0) found.conditions.emplace_back(broken.what());
    } catch (const compiler::InvalidArgument& error) {
      refuse(point, error.what());
    } catch (const compiler::Unsupported& error) {
      refuse(point, error.what());
    }
    if (!replay) continue;
    NPU_SUPPORTS(found.variants.size() < kMaxVariants, "The program needs over ", kMaxVariants, " executables, as for ",
                 describe(module.variables(), point),
                 ". An op such as searchsorted or grid_sample needs one for each value of a size. Narrow its range.");
    found.variants.push_back(with_fewest_new_constants(module, *replay, constants));
    for (ConstantKey& key : constant_keys(module, found.variants.back().executable)) constants.insert(std::move(key));
  }
  NPU_SUPPORTS(!found.variants.empty(), "The program cannot run on the NPU: ", first_reason);
  return found;
}

}  // namespace npu::model
