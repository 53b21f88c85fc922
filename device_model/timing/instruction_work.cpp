#include "device_model/timing/instruction_work.h"

#include <utility>

#include "device_model/isa/code_steps.h"
#include "device_model/isa/codec.h"
#include "device_model/isa/facts.gen.h"
#include "device_model/timing/sweeps.gen.h"

namespace npu::timing {
namespace {

using isa::Operand;
using enum Use::Role;

constexpr Axes kAlongBatch = axis_bit(kBatch);
constexpr Axes kAlongRows = axis_bit(kRows);
constexpr Axes kAlongColumns = axis_bit(kColumns);
constexpr Axes kAlongDepth = axis_bit(kDepth);
// The greatest, the difference and the sum. The exponential is a function.
constexpr double kOpsPerScore = 3;
// The weight, its product with its gradient and their sum, the difference from that, and two more products.
constexpr double kOpsPerScoreGradient = 6;

double product_of(DimsView sizes) { return static_cast<double>(element_count(sizes)); }

double distinct_elements(const Operand& operand) {
  int64_t count = 1;
  for (int64_t axis = 0; axis < operand.rank(); ++axis) count *= operand.strides[axis] != 0 ? operand.sizes[axis] : 1;
  return static_cast<double>(std::min(count, span_elements(operand.sizes, operand.strides)));
}

// The loops along which a batch of matrices does not repeat.
Axes matrix_axes(const Operand& operand, Axis down, Axis across) {
  Axes axes = 0;
  for (int64_t axis = 0; axis < operand.rank(); ++axis) {
    if (operand.sizes[axis] == 1 || operand.strides[axis] == 0) continue;
    axes |= axis_bit(axis == operand.rank() - 1 ? across : axis == operand.rank() - 2 ? down : kBatch);
  }
  return axes;
}

DType unwidened_type(const isa::VectorProgram& program, const isa::Step& step) {
  // The host widens to f32 and i64 for its own sake, and to f64 only when a program asks.
  if (step.op != VectorOp::kConvert || step.dtype == DType::kF64) return step.dtype;
  const isa::Step& source = program[step.arguments[0]];
  const bool widens =
      is_float(source.dtype) == is_float(step.dtype) && size_bytes(source.dtype) < size_bytes(step.dtype);
  return widens ? unwidened_type(program, source) : step.dtype;
}

class WorkReader {
 public:
  WorkReader(const isa::Instruction& instruction, InstructionWork& work, bool is_in_place)
      : instruction_(instruction), work_(work), step_(work.step), is_in_place_(is_in_place) {}

  // The instructions whose cost the ISA table gives. Each of the others has a case below.
  template <class Kind>
    requires requires(const Kind& kind) { sweep_of(kind); }
  void operator()(const Kind& kind) {
    const Sweep cost = sweep_of(kind);
    step_.sizes[kRows] = cost.points;
    step_.simple_ops = cost.simple_ops;
    step_.functions = cost.functions;
    isa::for_each_operand(instruction_, [&](const Operand& operand, isa::Access access) {
      if (&operand != cost.ignored) add(operand, access == isa::Access::kRead ? kRead : kWrite, kAlongRows);
    });
  }

  void operator()(const isa::Copy& copy) {
    sweep(product_of(copy.out.sizes), 0, copy.source, copy.out);
    work_.only_rearranges = true;
  }

  void operator()(const isa::Jump& jump) {
    step_.simple_ops = 1;
    if (jump.condition) add(*jump.condition, kRead, kAlongRows);
  }

  void operator()(const isa::Pack& pack) {
    sweep(product_of(pack.source.sizes), 0, pack.source, pack.out);
    work_.uses.back().elements = product_of(pack.source.sizes);
    work_.only_rearranges = true;
  }

  void operator()(const isa::Gather& gather) {
    sweep(product_of(gather.out.sizes), 0, gather.source, gather.out);
    work_.uses[0].elements = product_of(gather.out.sizes);
    for (const Operand& index : gather.indices) add(index, kRead, kAlongRows);
  }

  void operator()(const isa::Scatter& scatter) {
    const double moved = product_of(scatter.source.sizes);
    const double kept = is_in_place_ ? 0 : product_of(scatter.out.sizes);
    const double combined = scatter.kind == ScatterKind::kReplace ? 0 : moved;
    sweep(moved + kept, 1, scatter.base, scatter.out);
    work_.uses[0].elements = std::max(kept, combined);
    work_.uses[1].elements = is_in_place_ ? moved : kept;
    add(scatter.source, kRead, kAlongRows);
    for (const Operand& index : scatter.indices) add(index, kRead, kAlongRows);
  }

  void operator()(const isa::Vector& vector) {
    step_.sizes[kRows] = element_count(vector.outputs[0].sizes);
    add_program(vector.program, vector.inputs, vector.outputs);
    const auto is_move = [](const isa::Step& step) {
      return step.op == VectorOp::kLoad || step.op == VectorOp::kConvert || step.op == VectorOp::kStore;
    };
    work_.only_rearranges = vector.inputs.size() == 1 && work_.uses.size() == 2 && vector.program.size() <= 3 &&
                            std::ranges::all_of(vector.program, is_move);
    work_.only_rounds = vector.inputs.size() == 1 && work_.uses.size() == 2 &&
                        step_.simple_ops + step_.functions == 0 && is_float(work_.uses[0].dtype) &&
                        !is_float(work_.uses[1].dtype) && vector.program.size() > 3;
  }

  void operator()(const isa::Matmul& matmul) {
    multiply(matmul.a, matmul.outputs[0]);
    if (matmul.b) {
      add(*matmul.b, kFactor, matrix_axes(*matmul.b, kDepth, kColumns));
    } else {
      add_panels(*matmul.packed_b, kPanels, 3, 1);
    }
    add_program(matmul.epilogue, matmul.inputs, matmul.outputs);
    share_weights();
  }

  void operator()(const isa::WideMatmul& matmul) {
    multiply(matmul.a, matmul.out);
    add(matmul.b, kFactor, matrix_axes(matmul.b, kDepth, kColumns));
    add(matmul.out, kWrite, matrix_axes(matmul.out, kRows, kColumns));
    share_weights();
  }

  void operator()(const isa::ScaledMatmul& matmul) {
    multiply(matmul.a, matmul.outputs[0]);
    add_panels(matmul.codes, kRead, 3, static_cast<double>(matmul.codes.sizes[1]) / step_.sizes[kDepth]);
    for (const Operand* figures : {&matmul.scales, &matmul.zeros}) add(*figures, kRead, kAlongDepth | kAlongColumns);
    add_program(matmul.epilogue, matmul.inputs, matmul.outputs);
  }

  // The array multiplies bytes. Rounding the left rows and scaling each group's sums are not counted.
  void operator()(const isa::BlockMatmul& matmul) {
    multiply(matmul.a, matmul.outputs[0]);
    work_.uses.back().role = kRead;
    const double bytes_per_weight = static_cast<double>(matmul.blocks.sizes[1] * matmul.blocks.sizes[2]) /
                                    static_cast<double>(isa::kPanelColumns * step_.sizes[kDepth]);
    add_panels(matmul.blocks, kPanels, 3, bytes_per_weight);
    work_.uses.back().dtype = DType::kI8;
    add_program(matmul.epilogue, matmul.inputs, matmul.outputs);
  }

  void operator()(const isa::BlockGather& gather) {
    sweep(product_of(gather.out.sizes), 2, gather.blocks, gather.out);
    work_.uses[0].elements *= static_cast<double>(gather.out.sizes[0]) / (gather.blocks.sizes[0] * isa::kPanelColumns);
    add(gather.columns, kRead, kAlongRows);
  }

  // The positions are data, so the queries are taken to be the last of a full cache. The array computes in its type.
  void operator()(const isa::CachedAttention& attention) {
    const Dims& query = attention.query.sizes;
    const int64_t key_heads = attention.values.sizes[0];
    const int64_t capacity = attention.values.sizes[1];
    const int64_t reach = attention.reach > 0 ? std::min(attention.reach, capacity) : capacity;
    const int64_t keys = std::min(capacity, reach + query[0] - 1);
    const auto short_rows = static_cast<double>(std::min(reach + query[0] - 1 - keys, reach - 1));
    step_.kind = Step::Kind::kAttention;
    step_.sizes = {key_heads, query[1] / key_heads * query[0], 1, keys};
    step_.key_width = step_.value_width = query[2];
    step_.simple_ops = kOpsPerScore + (attention.key_scales ? 2 : 0);
    step_.functions = attention.cap != 0 ? 2 : 1;
    step_.visible_share = (static_cast<double>(reach) - short_rows * (short_rows + 1) / 2 / query[0]) / keys;
    add(attention.query, kRead, kAlongBatch | kAlongRows);
    for (const Operand* cache : {&attention.keys, &attention.values}) {
      add(*cache, kFactor, kAlongBatch | kAlongDepth).elements = static_cast<double>(key_heads * keys * query[2]);
    }
    for (const std::optional<Operand>* scales : {&attention.key_scales, &attention.value_scales}) {
      if (*scales) add(**scales, kRead, kAlongBatch | kAlongDepth).elements = static_cast<double>(key_heads * keys);
    }
    add(attention.out, kWrite, kAlongBatch | kAlongRows);
  }

  void operator()(const isa::Convolution& convolution) {
    convolve(convolution);
    if (convolution.depthwise) take_channels_apart();
  }

  void operator()(const isa::IntegerDepthwise& convolution) {
    convolve(convolution);
    take_channels_apart();
  }

  void operator()(const isa::Winograd& convolution) { convolve(convolution); }
  void operator()(const isa::IntegerConvolution& convolution) { convolve(convolution); }

  void operator()(const isa::Attention& attention) {
    attend(attention);
    add(attention.out, kWrite, kAlongBatch | kAlongRows);
  }

  // Two products have the shape of the scores, as the forward pass's first has, and three sum over such a matrix.
  void operator()(const isa::AttentionGradient& attention) {
    attend(attention);
    const int64_t key_width = step_.key_width;
    step_.key_width += step_.value_width;
    step_.value_width += 2 * key_width;
    step_.simple_ops += kOpsPerScoreGradient;
    add(attention.gradient, kFactor, kAlongBatch | kAlongRows);
    add(attention.out, kWrite, kAlongBatch | kAlongRows);
  }

 private:
  // The query heads that share a key head are rows of one batch.
  template <class Kind>
  void attend(const Kind& attention) {
    const Dims& query = attention.query.sizes;
    const Dims& value = attention.value.sizes;
    step_.kind = Step::Kind::kAttention;
    step_.sizes = {value[0] * value[1], query[1] / value[1] * query[2], 1, value[2]};
    step_.key_width = query[3];
    step_.value_width = value[3];
    step_.simple_ops = kOpsPerScore;
    step_.functions = 1;
    if (attention.causal) {
      const auto diagonal = static_cast<double>(std::min(query[2], value[2]));
      step_.visible_share = (diagonal * (diagonal + 1) / 2 + (query[2] - diagonal) * diagonal) / query[2] / value[2];
    }
    add(attention.query, kFactor, kAlongBatch | kAlongRows);
    add(attention.key, kFactor, kAlongBatch | kAlongDepth);
    add(attention.value, kFactor, kAlongBatch | kAlongDepth);
    for (const std::optional<Operand>* mask : {&attention.keep, &attention.bias}) {
      if (!*mask) continue;
      add(**mask, kRead, matrix_axes(**mask, kRows, kDepth));
      ++step_.simple_ops;
    }
  }

  Use& add(const Operand& operand, Use::Role role, Axes axes) {
    return work_.uses.emplace_back(Use{&operand, role, distinct_elements(operand), axes, operand.dtype});
  }

  void sweep(double points, double ops, const Operand& source, const Operand& out) {
    step_.sizes[kRows] = static_cast<int64_t>(points);
    step_.simple_ops = ops;
    add(source, kRead, kAlongRows);
    add(out, kWrite, kAlongRows);
  }

  void set_loops(const Operand& out, int64_t depth) {
    const DimsView sizes = out.sizes;
    step_.kind = Step::Kind::kProduct;
    step_.sizes = {element_count(sizes.first(sizes.size() - 2)), sizes[sizes.size() - 2], sizes.back(), depth};
  }

  void multiply(const Operand& left, const Operand& out) {
    set_loops(out, left.sizes.back());
    add(left, kFactor, matrix_axes(left, kRows, kDepth));
  }

  // The spare elements of panels are not counted. `share` is the elements that hold one weight.
  void add_panels(const Operand& panels, Use::Role role, int64_t matrix_rank, double share) {
    double matrices = 1;
    for (int64_t axis = 0; axis < panels.rank() - matrix_rank; ++axis) {
      matrices *= panels.strides[axis] != 0 ? static_cast<double>(panels.sizes[axis]) : 1;
    }
    Use& use = add(panels, role, kAlongDepth | kAlongColumns | (matrices > 1 ? kAlongBatch : 0));
    use.elements = share * matrices * static_cast<double>(step_.sizes[kDepth]) * step_.sizes[kColumns];
  }

  template <class Kind>
  void convolve(const Kind& convolution) {
    const Operand& out = convolution.outputs[0];
    step_.name = isa::Convolution::kName;
    step_.taps = convolution.window.taps();
    const int64_t groups = out.rank() > 2 ? out.sizes[0] : 1;
    set_loops(out, convolution.image.sizes[3] / groups * step_.taps);
    Use& image = add(convolution.image, kFactor, kAlongBatch | kAlongRows | kAlongDepth);
    // A stride that is longer than the window skips pixels.
    image.elements =
        std::min(image.elements, static_cast<double>(step_.sizes[kRows]) * step_.taps * convolution.image.sizes[3]);
    add_panels(convolution.weights, kPanels, std::is_same_v<Kind, isa::Winograd> ? 4 : 3, 1);
    add_program(convolution.epilogue, convolution.inputs, convolution.outputs);
  }

  // In a depthwise convolution each column has inputs of its own, which an array cannot feed.
  void take_channels_apart() {
    step_.kind = Step::Kind::kElementwise;
    step_.multiply_adds = static_cast<double>(step_.taps);
    step_.sizes[kDepth] = step_.taps = 1;
    work_.uses[0].axes = kAlongRows | kAlongColumns;
    work_.uses[1].elements /= static_cast<double>(step_.sizes[kColumns]);
  }

  // A batch that repeats the right factor is more rows.
  void share_weights() {
    if ((work_.uses[1].axes & kAlongBatch) != 0) return;
    step_.sizes[kRows] *= std::exchange(step_.sizes[kBatch], 1);
    for (Use& use : work_.uses) {
      if ((use.axes & kAlongBatch) != 0) use.axes ^= kAlongBatch | (~use.axes & kAlongRows);
    }
  }

  // Conversions are free, to and from codes too, and so is what is the same for a whole row.
  void add_program(const isa::VectorProgram& program, const std::vector<Operand>& inputs,
                   const std::vector<Operand>& outputs) {
    const auto axes_of = [&](const Operand& operand) {
      return step_.kind == Step::Kind::kProduct ? matrix_axes(operand, kRows, kColumns) : kAlongRows;
    };
    for (const Operand& input : inputs) {
      if (input.buffer != isa::kNoBuffer) add(input, kRead, axes_of(input));
    }
    const std::vector<bool> is_requantizing = isa::find_requantizing_steps(program);
    std::vector<bool> varies;
    for (const isa::Step& step : program) {
      const VectorForm form = form_of(step.op);
      const bool has_work = std::ranges::any_of(step.arguments, [&](int64_t argument) { return varies[argument]; });
      varies.push_back(form == VectorForm::kSource ? step.op != VectorOp::kConstant
                                                   : has_work && form != VectorForm::kReduce);
      if (is_requantizing[varies.size() - 1]) continue;
      if (has_work && cost_of(step.op) == VectorCost::kSimple) ++step_.simple_ops;
      if (has_work && cost_of(step.op) == VectorCost::kFunction) ++step_.functions;
      if (form != VectorForm::kStore) continue;
      const Operand& out = outputs[step.immediate];
      add(out, kWrite, axes_of(out)).dtype = unwidened_type(program, program[step.arguments[0]]);
    }
  }

  const isa::Instruction& instruction_;
  InstructionWork& work_;
  Step& step_;
  bool is_in_place_;
};

}  // namespace

InstructionWork work_of(const isa::Instruction& instruction, bool is_in_place) {
  InstructionWork work{.step = {.name = isa::name_of(instruction)}};
  std::visit(WorkReader(instruction, work, is_in_place), instruction);
  work.step.sizes[kLines] = 1;
  return work;
}

}  // namespace npu::timing
