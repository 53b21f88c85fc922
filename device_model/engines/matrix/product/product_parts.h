#pragma once

#include "device_model/engines/matrix/epilogue.h"
#include "device_model/engines/matrix/product/blocking.h"
#include "device_model/engines/matrix/product/right_panels.h"
#include "device_model/engines/matrix/product/trusted_pairs.h"

namespace npu {

// A matmul or a convolution, as each way of multiplying sees it. `Rows` is MatrixRows or WindowRows.
template <class Rows>
struct ProductParts {
  template <class Instruction>
  ProductParts(const Instruction& instruction, Rows rows, bool depthwise = false)
      : left(std::move(rows)),
        right(instruction),
        epilogue(instruction.epilogue, instruction.inputs, instruction.outputs),
        is_depthwise(depthwise) {
    const Dims& sizes = instruction.outputs[0].sizes;
    shape = {.batches = element_count(DimsView(sizes).first(sizes.size() - 2)),
             .rows = sizes[sizes.size() - 2],
             .columns = sizes.back(),
             .taps = left.taps(),
             .channels = is_depthwise ? 1 : left.channels(),
             .floats_per_row = left.floats_per_row(),
             .is_packed = right.is_packed(),
             .is_widened = right.is_packed() && is_half(right.dtype())};
    shape.is_paired =
        shape.is_widened && right.dtype() == DType::kBf16 && repays_pairing(shape) && trusted_pair_kernels() != nullptr;
  }

  Rows left;
  RightPanels right;
  Epilogue epilogue;
  bool is_depthwise;
  ProductShape shape{};
};

}  // namespace npu
