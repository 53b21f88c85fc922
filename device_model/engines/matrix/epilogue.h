#pragma once

#include "device_model/engines/host/simd/kernels.h"
#include "device_model/engines/vector/vector_interpreter.h"

namespace npu {

// The vector program of a matrix instruction, split in two. The leading scales, sums, clamps and roundings to half
// types run on the registers that hold the product. The interpreter runs any others, on blocks that are still in L1.
class Epilogue {
 public:
  static constexpr size_t kMaxOutputSteps = 12;

  Epilogue(isa::VectorProgram program, const std::vector<isa::Operand>& inputs,
           const std::vector<isa::Operand>& outputs);

  // The steps for a strip that starts at `row` and `column`.
  std::span<simd::OutputStep> bind(const EngineContext& context, int64_t batch, int64_t row, int64_t column,
                                   std::span<simd::OutputStep, kMaxOutputSteps> storage) const;

  // Whether those steps do the same to every row.
  bool treats_rows_alike() const;

  // The operand that the registers are stored to if nothing else is left to do.
  const std::optional<isa::Operand>& direct_output() const { return direct_output_; }
  const VectorInterpreter& rest() const { return *rest_; }

 private:
  struct RegisterStep {
    VectorOp op;
    std::optional<isa::Operand> operand;
    float bound = 0;
    DType through = DType::kF32;
  };

  static std::optional<RegisterStep> as_register_step(const isa::VectorProgram& program, const isa::Step& step,
                                                      int64_t value, const std::vector<isa::Operand>& inputs);

  std::vector<RegisterStep> steps_;
  std::optional<isa::Operand> direct_output_;
  std::optional<VectorInterpreter> rest_;
};

}  // namespace npu
