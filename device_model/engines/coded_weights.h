#pragma once

#include "device_model/engines/engine.h"
#include "device_model/engines/simd/integer_kernels.h"

namespace npu {

// The right matrix of a scaled_matmul.
class CodedWeights {
 public:
  explicit CodedWeights(const isa::ScaledMatmul& instruction);

  // Writes a block as f32 panels, `panel_stride` floats apart. It starts at an even row and at a panel's first column.
  void expand(const EngineContext& context, int64_t row, int64_t rows, int64_t column, int64_t columns, float* panels,
              int64_t panel_stride) const;

 private:
  isa::Operand codes_;
  isa::Operand scales_;
  isa::Operand zeros_;
  int64_t group_rows_;
  bool has_nibbles_;
  simd::ExpandCodes expand_;
};

}  // namespace npu
