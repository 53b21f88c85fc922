#include "device_model/engines/coded_weights.h"

namespace npu {

CodedWeights::CodedWeights(const isa::ScaledMatmul& instruction)
    : codes_(instruction.codes),
      scales_(instruction.scales),
      zeros_(instruction.zeros),
      group_rows_(instruction.a.sizes[1] / scales_.sizes[1]),
      has_nibbles_(codes_.sizes[1] != instruction.a.sizes[1]),
      expand_(simd::expand_codes(has_nibbles_)) {}

void CodedWeights::expand(const EngineContext& context, int64_t row, int64_t rows, int64_t column, int64_t columns,
                          float* panels, int64_t panel_stride) const {
  const int64_t group = quotient(row, group_rows_);
  const int64_t first = column / isa::kPanelColumns;
  const int64_t count = ceil_div(columns, isa::kPanelColumns);
  // What is prefetched is the same rows of the next columns, which this thread will most likely take next.
  simd::CodedPanel panel{
      .codes = context.start<uint8_t>(codes_) + first * codes_.strides[0] +
               (has_nibbles_ ? row / 2 : row) * isa::kPanelColumns,
      .rows = rows,
      .first_group_rows = (group + 1) * group_rows_ - row,
      .group_rows = group_rows_,
      .scales = context.start<float>(scales_) + first * scales_.strides[0] + group * scales_.strides[1],
      .scale_stride = scales_.strides[1],
      .zeros = context.start<float>(zeros_) + first * zeros_.strides[0] + group * zeros_.strides[1],
      .zero_stride = zeros_.strides[1],
      .out = panels,
      .ahead_bytes = count * codes_.strides[0],
      .scales_ahead = count * scales_.strides[0]};
  for (int64_t done = 0; done < count; ++done) {
    expand_(panel);
    panel.codes += codes_.strides[0];
    panel.scales += scales_.strides[0];
    panel.zeros += zeros_.strides[0];
    panel.out += panel_stride;
  }
}

}  // namespace npu
