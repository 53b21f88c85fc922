#include "csrc/runtime/deploy/signature.h"

#include <sstream>
#include <stdexcept>

#include "device_model/isa/dtype_names.gen.h"

namespace npu::runtime {
namespace {

template <class... Parts>
[[noreturn]] void refuse(const ModelInput& input, const Parts&... parts) {
  std::ostringstream message;
  ((message << "input '" << input.name << "' ") << ... << parts);
  throw std::invalid_argument(message.str());
}

// Nothing for a fixed size.
std::optional<int64_t> solve(const Entry& entry, const ModelInput& input, size_t axis, int64_t size) {
  const auto require = [&](bool holds, const auto&... bound) {
    if (!holds) refuse(input, "has size ", size, " in dimension ", axis, ", which must be ", bound...);
  };
  const auto [index, scale, offset] = input.sizes[axis];
  if (index < 0) {
    require(size == offset, offset);
    return std::nullopt;
  }
  const Dimension& dimension = entry.dimensions[index];
  const auto size_at = [&](int64_t value) {
    return static_cast<int64_t>(std::min<__int128>(__int128{value} * scale + offset, INT64_MAX));
  };
  require(size >= size_at(dimension.least), "at least ", size_at(dimension.least));
  require(size <= size_at(dimension.most), "at most ", size_at(dimension.most));
  require((size - offset) % scale == 0, offset, " plus a multiple of ", scale);
  return (size - offset) / scale;
}

}  // namespace

const char* long_name(DType dtype) { return kLongDTypeNames[static_cast<size_t>(dtype)]; }

void check_input(const Entry& entry, size_t index, const TensorType& given) {
  const ModelInput& input = entry.inputs.at(index);
  if (given.dtype != input.dtype) {
    refuse(input, "has dtype ", long_name(given.dtype), ", but must have dtype ", long_name(input.dtype));
  }
  if (given.sizes.size() != input.sizes.size()) {
    refuse(input, "has rank ", given.sizes.size(), " (shape ", to_string(given.sizes), "), but must have rank ",
           input.sizes.size());
  }
  if (!tensor_bytes(given.dtype, given.sizes)) refuse(input, "cannot have the shape ", to_string(given.sizes));
  for (size_t axis = 0; axis < input.sizes.size(); ++axis) solve(entry, input, axis, given.sizes[axis]);
}

Dims solve_dimensions(const Entry& entry, std::span<const TensorType> inputs) {
  if (inputs.size() != entry.inputs.size()) {
    std::string names;
    for (const ModelInput& input : entry.inputs) names += (names.empty() ? "" : ", ") + input.name;
    throw std::invalid_argument("the model takes " + std::to_string(entry.inputs.size()) + " inputs (" + names +
                                "), but was given " + std::to_string(inputs.size()));
  }
  Dims values(entry.dimensions.size(), -1);
  std::vector<std::pair<size_t, size_t>> choosers(values.size());  // An input and its axis.
  for (size_t index = 0; index < inputs.size(); ++index) {
    check_input(entry, index, inputs[index]);
    const ModelInput& input = entry.inputs[index];
    for (size_t axis = 0; axis < input.sizes.size(); ++axis) {
      const int64_t size = inputs[index].sizes[axis];
      const std::optional<int64_t> value = solve(entry, input, axis, size);
      const auto [dimension, scale, offset] = input.sizes[axis];
      if (!value || values[dimension] == *value) continue;
      if (values[dimension] >= 0) {
        const auto [other, other_axis] = choosers[dimension];
        refuse(input, "has size ", size, " in dimension ", axis, ", which must be ",
               static_cast<int64_t>(__int128{values[dimension]} * scale + offset), " because input '",
               entry.inputs[other].name, "' has size ", inputs[other].sizes[other_axis], " in dimension ", other_axis);
      }
      values[dimension] = *value;
      choosers[dimension] = {index, axis};
    }
  }
  return values;
}

void refuse_dimensions(const Entry& entry, DimsView values) {
  std::string message = "the model has no program for inputs with ";
  for (size_t index = 0; index < values.size(); ++index) {
    const size_t count = entry.dimensions.size();
    message += (index > 0 ? ", " : "") + (index < count ? entry.dimensions[index] : entry.reads[index - count]).name +
               " = " + std::to_string(values[index]);
  }
  for (size_t index = 0; index < entry.conditions.size(); ++index) {
    message += (index > 0 ? " and " : "; it needs ") + entry.conditions[index];
  }
  throw std::invalid_argument(message);
}

}  // namespace npu::runtime
