#pragma once

#include "device_model/engines/host/simd/byte_kernels.h"
#include "device_model/engines/vector/vector_interpreter.h"

namespace npu {

// The epilogue of an integer product. The usual one, simd::Rescaling, runs in one pass. Others are interpreted, after
// such a pass for their scales and addends. Either may begin by taking out a zero point that is only known at run time.
class IntegerEpilogue {
 public:
  // The operands are matrices, with or without an axis of groups before.
  IntegerEpilogue(isa::VectorProgram program, const std::vector<isa::Operand>& inputs,
                  const std::vector<isa::Operand>& outputs);

  // The rows of `sums` have whole panels. It may change them.
  void run(const EngineContext& context, int64_t group, int64_t row, int64_t rows, int64_t column, int64_t columns,
           int32_t* sums) const;

  // An operand, in the form that is quickest to find a block of.
  struct Matrices {
    int64_t buffer = isa::kNoBuffer;  // If it is left out.
    int64_t element_bytes = 0;
    int64_t offset = 0;
    int64_t group_stride = 0;
    int64_t row_stride = 0;
    int64_t column_stride = 0;
  };
  // `product - of_rows * of_columns` on i64, converted back to i32.
  struct Correction {
    Matrices of_rows;
    Matrices of_columns;
  };
  struct Usual {
    simd::Rescaling formula;
    Matrices scales;
    Matrices row_scales;
    std::array<Matrices, 2> addends;
    Matrices codes;
    Matrices out;
  };
  // A usual epilogue whose bytes, as `(byte - zero) * step`, take the place of the scaled sums in a second one. ONNX
  // files round a layer's result in this way before they add a shortcut.
  struct EarlyRounding {
    Usual first;
    bool is_signed = false;
    float zero = 0;
    float step = 1;
  };

 private:
  int64_t group_rows_;
  std::optional<Correction> correction_;
  std::optional<EarlyRounding> early_;
  std::optional<Usual> usual_;
  std::optional<Usual> scaling_;  // It has no output of its own, and gives the interpreter its product.
  std::optional<VectorInterpreter> interpreter_;
  simd::SubtractOuter subtract_outer_ = simd::subtract_outer();
  simd::Rescale rescale_ = simd::rescale();
};

}  // namespace npu
