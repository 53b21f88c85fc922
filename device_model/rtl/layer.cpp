#include "device_model/rtl/layer.h"

#include <cmath>
#include <cstring>

#include "device_model/engines/vector/backtrack.h"
#include "device_model/isa/codec.h"
#include "device_model/timing/instruction_work.h"

namespace npu::rtl {
namespace {

// Positions have 16 bits, and the padding must not wrap around into the image.
constexpr int64_t kMostImageSide = 1 << 14;
constexpr int64_t kMostWindowValue = 255;

bool is_same_for_columns(const isa::Operand& operand) { return operand.strides[2] == 0 && operand.sizes[2] > 1; }

bool is_load_for_all_rows(const Backtrack& value, const isa::Operand*& found) {
  const isa::Operand* operand = value.loaded();
  if (operand == nullptr || operand->dtype != DType::kF32 || (operand->strides[1] != 0 && operand->sizes[1] > 1)) {
    return false;
  }
  found = operand;
  return true;
}

bool read_epilogue(Layer& layer) {
  using enum VectorOp;
  const isa::VectorProgram& program = layer.product->epilogue;
  if (layer.product->outputs.size() != 1 || program.back().op != kStore ||
      std::ranges::count(program, kCheck, &isa::Step::op) > 0) {
    return false;
  }
  ArrayPass& pass = layer.pass;
  Backtrack value(program, layer.product->inputs, program.back().arguments[0]);
  if (value.step().op == kProduct) return true;
  if (const std::optional<simd::Rounding> rounding = value.take_rounding()) {
    pass.flags |= bus::kPassToCodes;
    pass.inverse_step = rounding->inverse_step;
    pass.code_zero = static_cast<int16_t>(rounding->zero);
    pass.code_least = static_cast<int16_t>(rounding->least);
    pass.code_most = static_cast<int16_t>(rounding->most);
  } else {
    pass.flags |= bus::kPassToFloats;
  }
  pass.least = -INFINITY;
  pass.most = INFINITY;
  pass.scale = 1;
  value.take(kMin, pass.most);
  value.take(kMax, pass.least);
  value.take_with(kAdd, [&](const Backtrack& addend) { return is_load_for_all_rows(addend, layer.biases); });
  if (!value.take(kMul, pass.scale)) {
    value.take_with(kMul, [&](const Backtrack& factor) { return is_load_for_all_rows(factor, layer.scales); });
  }
  if (layer.biases != nullptr) pass.flags |= bus::kPassHasBiases;
  if (layer.scales != nullptr && !is_same_for_columns(*layer.scales)) pass.flags |= bus::kPassHasScales;
  return value.take(kConvert) && value.step().op == kProduct &&
         (layer.biases == nullptr || (!is_same_for_columns(*layer.biases) && layer.biases != layer.scales));
}

bool read_roles(Layer& layer, const isa::Instruction& instruction, const timing::Step& step) {
  const std::array<const isa::Operand*, 5> by_role{&layer.product->image, &layer.product->weights, layer.scales,
                                                   layer.biases, &layer.out()};
  const std::vector<timing::Use> uses = timing::work_of(instruction, false).uses;
  for (const timing::Access& access : step.accesses) {
    const auto* found = std::ranges::find(by_role, uses[access.use].operand);
    if (found == by_role.end() || size_bytes(access.dtype) != size_bytes((*found)->dtype)) return false;
    layer.roles.push_back(static_cast<Role>(found - by_role.begin()));
  }
  return layer.roles.size() + std::ranges::count(by_role, nullptr) == by_role.size();
}

bool fits_the_fields(const isa::WindowAxis& axis, int64_t inputs, int64_t results) {
  return std::max({axis.size, axis.stride, axis.dilation}) <= kMostWindowValue &&
         std::max({inputs, results, std::abs(axis.padding), axis.source(results - 1, axis.size - 1)}) <= kMostImageSide;
}

// A NaN's bits would be the chip's, and not the host's.
bool is_finite(const isa::Operand* figures, std::span<std::byte* const> buffers) {
  for (int64_t column = 0; figures != nullptr && column < figures->sizes[2]; ++column) {
    const auto* start = reinterpret_cast<const float*>(start_of(*figures, buffers));
    if (!std::isfinite(start[column * figures->strides[2]])) return false;
  }
  return true;
}

}  // namespace

std::variant<Layer, std::string> read_layer(const isa::Instruction& instruction, const timing::Step& step,
                                            const tiles::Stage& stage, std::span<std::byte* const> buffers) {
  const auto* product = std::get_if<isa::IntegerConvolution>(&instruction);
  if (product == nullptr) {
    const bool is_in_floats = step.kind == timing::Step::Kind::kProduct && is_float(step.dtype);
    return is_in_floats ? "products of floats" : std::string("the ") + isa::name_of(instruction) + " instruction";
  }
  Layer layer{product};
  const auto& [y, x] = product->window;
  if (layer.out().sizes[0] != 1) return "groups and batches of weights";
  if (!fits_the_fields(y, product->image.sizes[1], product->out_height) ||
      !fits_the_fields(x, product->image.sizes[2], product->out_width)) {
    return "room in its fields for so large a window or image";
  }
  if (!read_epilogue(layer) || !read_roles(layer, instruction, step)) {
    return "epilogues beyond a scale, a bias, a clamp and a rounding";
  }
  if (!stage.has_boxes || stage.first_step != stage.last_step) return "tiles that are not boxes of one layer";
  for (const tiles::Tile& tile : stage.tiles) {
    for (const tiles::Pass& pass : tile.passes) {
      for (const tiles::Part& part : pass.operands) {
        const Role role = layer.roles.at(part.access);
        if (part.is_kept && role != Role::kImage && role != Role::kOut) return "weights that are kept on the chip";
      }
    }
  }
  const std::span zeros(reinterpret_cast<const int32_t*>(start_of(product->zeros, buffers)), layer.columns());
  if (std::ranges::count(zeros, 0) != layer.columns()) return "zero points for weights";
  if (!is_finite(layer.scales, buffers) || !is_finite(layer.biases, buffers) || std::isinf(layer.pass.scale)) {
    return "the host's NaNs, for scales or biases that are not finite";
  }
  if (layer.scales != nullptr) std::memcpy(&layer.pass.scale, start_of(*layer.scales, buffers), sizeof(float));
  if (product->image.dtype == DType::kI8) layer.pass.flags |= bus::kPassSignedImage;
  layer.pass.zero_point = product->zero_point;
  layer.pass.taps_y = y.size;
  layer.pass.taps_x = x.size;
  layer.pass.dilation_y = y.dilation;
  layer.pass.dilation_x = x.dilation;
  layer.pass.out_height = product->out_height;
  return layer;
}

}  // namespace npu::rtl
