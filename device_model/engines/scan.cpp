#include "device_model/engines/element_functions.h"
#include "device_model/engines/engine.h"

namespace npu {
namespace {

template <VectorOp Op, class T>
void scan(const isa::Scan& instruction, const EngineContext& context) {
  using Wide = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
  const isa::Operand& source = instruction.source;
  const isa::Operand& out = instruction.out;
  const DimsView batch = DimsView(source.sizes).first(source.sizes.size() - 1);
  const int64_t length = source.sizes.back();
  context.pool.run_ranges(element_count(batch), 8192 / length, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const T* from = context.start<T>(source) + offset_of(row, batch, source.strides);
      T* to = context.start<T>(out) + offset_of(row, batch, out.strides);
      Wide total = Op == VectorOp::kMul ? 1 : 0;
      for (int64_t index = 0; index < length; ++index) {
        total = apply<Op>(total, Wide{from[index * source.strides.back()]});
        to[index * out.strides.back()] = static_cast<T>(total);
      }
    }
  });
}

template <class T>
Routine prepare_for(const isa::Scan& instruction) {
  return std::bind_front(instruction.kind == ScanKind::kSum ? scan<VectorOp::kAdd, T> : scan<VectorOp::kMul, T>,
                         instruction);
}

}  // namespace

Routine prepare_routine(const isa::Scan& instruction) {
  if (instruction.source.dtype == DType::kI64) return prepare_for<int64_t>(instruction);
  return instruction.source.dtype == DType::kF32 ? prepare_for<float>(instruction) : prepare_for<double>(instruction);
}

}  // namespace npu
