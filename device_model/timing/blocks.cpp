#include "device_model/timing/blocks.h"

namespace npu::timing {
namespace {

using Loops = std::vector<std::optional<Axis>>;

class BlockReader {
 public:
  explicit BlockReader(const InstructionWork& work) : work_(work), blocks_{{work.step.sizes}, {}} {
    blocks_.uses.resize(work.uses.size());
  }

  template <class Kind>
  bool operator()(const Kind& /*streamed*/) {
    return false;
  }

  bool operator()(const isa::Copy& copy) { return by_points(copy.out.sizes, 0); }
  bool operator()(const isa::Vector& vector) {
    return by_points(vector.outputs[0].sizes, isa::has_reduction(vector.program) ? vector.row_rank : 0);
  }

  bool operator()(const isa::WideMatmul& /*matmul*/) { return by_matrices(false); }
  bool operator()(const isa::Matmul& matmul) { return by_matrices(matmul.packed_b.has_value()); }

  bool operator()(const isa::Attention& attention) {
    const int64_t key_heads = attention.key.sizes[1];
    for (size_t use = 0; use < work_.uses.size(); ++use) {
      const isa::Operand& operand = *work_.uses[use].operand;
      if (&operand == &attention.key || &operand == &attention.value) {
        assign(use, {kBatch, kBatch, kDepth, {}});
        continue;
      }
      const bool is_mask = &operand != &attention.query && &operand != &attention.out;
      assign(use, {kBatch, kRows, kRows, is_mask ? std::optional(kDepth) : std::nullopt});
      factor(use, 1, key_heads, kBatch);
    }
    return true;
  }

  bool operator()(const isa::Convolution& convolution) {
    convolve(convolution, convolution.depthwise);
    assign(1, {kBatch, kColumns, convolution.depthwise ? std::nullopt : std::optional(kDepth), kColumns});
    return true;
  }

  // A chip convolves directly, with nine weights where these panels have sixteen.
  bool operator()(const isa::Winograd& convolution) {
    convolve(convolution, false);
    blocks_.uses[1].dimensions = {{blocks_.nest.sizes[kColumns], 1, kColumns}, {work_.step.sizes[kDepth], 1, kDepth}};
    return true;
  }

  bool operator()(const isa::IntegerConvolution& convolution) {
    convolve(convolution, false);
    assign(1, {kBatch, kColumns, kDepth, kDepth});
    factor(1, 3, isa::kPanelColumns, kColumns);
    return true;
  }

  bool operator()(const isa::IntegerDepthwise& convolution) {
    convolve(convolution, true);
    assign(1, {{}, kColumns});
    return true;
  }

  bool operator()(const isa::Pool& pool) { return by_pools(pool); }
  bool operator()(const isa::IntegerPool& pool) { return by_pools(pool); }

  Blocks finish() {
    for (Block& block : blocks_.uses) {
      for (const auto& [size, stride, loop] : block.dimensions) {
        if (loop && (block.is_image || (size > 1 && stride != 0))) block.axes |= axis_bit(*loop);
      }
      std::erase_if(block.dimensions, [&](const Dimension& dimension) {
        return dimension.loop ? (block.axes & axis_bit(*dimension.loop)) == 0 : dimension.stride == 0;
      });
      for (const Dimension& dimension : block.dimensions) block.point_elements *= dimension.loop ? 1 : dimension.size;
      if (!blocks_.nest.slide || block.is_image) continue;
      if ((block.axes & axis_bit(kRows)) != 0) block.axes |= axis_bit(kLines);
      if ((block.axes & axis_bit(kDepth)) != 0) block.point_elements *= work_.step.taps;
    }
    return std::move(blocks_);
  }

 private:
  // `loops` are for the last axes, and `others` for those before.
  void assign(size_t use, const Loops& loops, Axis others = kBatch) {
    const isa::Operand& operand = *work_.uses[use].operand;
    std::vector<Dimension>& dimensions = blocks_.uses[use].dimensions;
    dimensions.clear();
    dimensions.reserve(operand.rank() + 1);
    for (int64_t axis = 0, listed = std::ssize(loops) - operand.rank(); axis < operand.rank(); ++axis, ++listed) {
      dimensions.push_back({operand.sizes[axis], operand.strides[axis], listed < 0 ? others : loops[listed]});
    }
  }

  // Takes an outer factor out of a dimension.
  void factor(size_t use, int64_t place, int64_t outer_size, Axis outer_loop) {
    std::vector<Dimension>& dimensions = blocks_.uses[use].dimensions;
    Dimension& inner = dimensions[place];
    inner.size /= outer_size;
    dimensions.insert(dimensions.begin() + place, {outer_size, inner.size * inner.stride, outer_loop});
  }

  // Neighbouring axes along which the same operands repeat are one loop. A row that is reduced stays whole.
  bool by_points(const Dims& shape, int64_t row_rank) {
    const int64_t outer_rank = std::ssize(shape) - row_rank;
    Extents& sizes = blocks_.nest.sizes = {1, 1, element_count(DimsView(shape).last(row_rank)), 1, 1};
    blocks_.nest.has_whole_rows = row_rank > 0;
    Loops loops(shape.size());
    int loop = row_rank > 0 ? kRows : kColumns;
    for (int64_t axis = outer_rank - 1, inner = -1; axis >= 0; --axis) {
      if (shape[axis] == 1) continue;
      const auto differs = [&](const Use& use) {
        return (use.operand->strides[axis] == 0) != (use.operand->strides[inner] == 0);
      };
      if (inner >= 0 && std::ranges::any_of(work_.uses, differs) && --loop < kBatch) return false;
      loops[inner = axis] = static_cast<Axis>(loop);
      sizes[loop] *= shape[axis];
    }
    for (size_t use = 0; use < work_.uses.size(); ++use) assign(use, loops);
    return true;
  }

  bool by_matrices(bool is_packed) {
    const Axis batch = work_.step.sizes[kBatch] > 1 ? kBatch : kRows;
    assign(0, {kRows, kDepth}, batch);
    assign(1, is_packed ? Loops{kColumns, kDepth, kColumns} : Loops{kDepth, kColumns}, batch);
    for (size_t use = 2; use < work_.uses.size(); ++use) assign(use, {kRows, kColumns}, batch);
    return true;
  }

  void slide(const isa::Operand& image, const isa::Window& window, int64_t height, int64_t width, Axis channels) {
    blocks_.nest.slide = {{window.y, image.sizes[1], height, image.sizes[0]}, {window.x, image.sizes[2], width, 1}};
    blocks_.nest.sizes[kLines] = image.sizes[0] * height;
    blocks_.nest.sizes[kRows] = width;
    assign(0, {kLines, kLines, kRows, channels});
    factor(0, 3, blocks_.nest.sizes[kBatch], kBatch);
    blocks_.uses[0].is_image = true;
  }

  template <class Kind>
  void convolve(const Kind& convolution, bool is_depthwise) {
    slide(convolution.image, convolution.window, convolution.out_height, convolution.out_width,
          is_depthwise ? kColumns : kDepth);
    blocks_.nest.sizes[kDepth] /= work_.step.taps;
    for (size_t use = 2; use < work_.uses.size(); ++use) assign(use, {kRows, kColumns});
  }

  template <class Kind>
  bool by_pools(const Kind& pool) {
    slide(pool.image, pool.window, pool.out.sizes[1], pool.out.sizes[2], kColumns);
    blocks_.nest.sizes[kColumns] = pool.out.sizes[3];
    assign(1, {kRows, kRows, kRows, kColumns});
    return true;
  }

  const InstructionWork& work_;
  Blocks blocks_;
};

}  // namespace

std::optional<Blocks> blocks_of(const isa::Instruction& instruction, const InstructionWork& work) {
  BlockReader reader(work);
  if (!std::visit(reader, instruction)) return std::nullopt;
  return reader.finish();
}

int64_t run_elements(const isa::Operand& operand) {
  int64_t run = 1;
  for (int64_t before = 0; run != before;) {
    before = run;
    for (int64_t axis = 0; axis < operand.rank(); ++axis) run *= operand.strides[axis] == run ? operand.sizes[axis] : 1;
  }
  return run;
}

}  // namespace npu::timing
