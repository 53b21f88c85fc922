// The right matrix of a product, a block at a time, as panels.
#pragma once

#include "device_model/engines/host/lookahead.h"
#include "device_model/engines/host/simd/half_kernels.h"
#include "device_model/engines/matrix/coded_weights.h"

namespace npu {

class RightPanels {
 public:
  // It starts at an even row, and at a panel's first column.
  struct Block {
    int64_t batch;
    int64_t row;
    int64_t rows;
    int64_t column;
    int64_t columns;
  };
  struct Floats {
    const float* panels;
    int64_t stride;
  };

  explicit RightPanels(const isa::Matmul& matmul)
      : operand_((matmul.packed_b ? matmul.packed_b : matmul.b).value()), is_packed_(matmul.packed_b.has_value()) {}
  explicit RightPanels(const isa::ScaledMatmul& matmul) : operand_(matmul.codes), coded_(matmul) {}
  explicit RightPanels(const isa::Convolution& convolution) : operand_(convolution.weights), is_packed_(true) {}

  bool is_packed() const { return is_packed_; }
  DType dtype() const { return operand_.dtype; }

  // For a packed matrix, in its elements.
  int64_t stride() const { return operand_.strides[operand_.rank() - 3]; }
  int64_t offset(int64_t row, int64_t column) const {
    return column / isa::kPanelColumns * stride() + row * isa::kPanelColumns;
  }
  const std::byte* start(const EngineContext& context, int64_t batch) const {
    const DimsView batch_sizes = DimsView(operand_.sizes).first(operand_.sizes.size() - 3);
    return context.start(operand_) + offset_of(batch, batch_sizes, operand_.strides) * size_bytes(dtype());
  }

  // In place if they are panels of floats already. Otherwise a copy, which lasts until the thread's next.
  Floats floats(const EngineContext& context, const Block& block) const;
  // Whether that copy packs a matrix so large that it likely comes from memory.
  bool is_packed_from_memory() const;
  // For such a matrix: fills `ahead` with what the copy reads.
  void look_ahead(const EngineContext& context, const Block& block, Lookahead& ahead) const;

 private:
  Tile unpacked(const EngineContext& context, const Block& block) const;

  isa::Operand operand_;
  bool is_packed_ = false;
  std::optional<CodedWeights> coded_;
  TileRoutine widen_ = simd::half_conversion(operand_.dtype, DType::kF32);
};

}  // namespace npu
