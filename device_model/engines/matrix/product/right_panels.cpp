#include "device_model/engines/matrix/product/right_panels.h"

#include <algorithm>

#include "device_model/engines/host/panels.h"
#include "device_model/engines/host/scratch.h"

namespace npu {

RightPanels::Floats RightPanels::floats(const EngineContext& context, const Block& block) const {
  using isa::kPanelColumns;
  const int64_t bytes = size_bytes(dtype());
  const std::byte* const packed =
      is_packed_ ? start(context, block.batch) + offset(block.row, block.column) * bytes : nullptr;
  if (is_packed_ && dtype() == DType::kF32) return {reinterpret_cast<const float*>(packed), stride()};

  thread_local Scratch scratch;
  const int64_t count = ceil_div(block.columns, kPanelColumns);
  const int64_t copy_stride = isa::panel_rows(block.rows) * kPanelColumns;
  auto* const copy = scratch.get<float>(count * copy_stride);
  if (is_packed_) {
    const Tile panels = tile_of(packed, stride());
    widen_(&panels, tile_of(copy, copy_stride), count, block.rows * kPanelColumns);
  } else if (coded_) {
    coded_->routines().expand(coded_->block(context, block.row, block.rows, block.column, block.columns), copy,
                              copy_stride);
  } else {
    pack_panels(unpacked(context, block), dtype(), block.rows, block.columns, copy, copy_stride);
  }
  return {copy, copy_stride};
}

bool RightPanels::is_packed_from_memory() const {
  const int64_t bytes = size_bytes(dtype());
  const int64_t span = operand_.end_bytes() / bytes - operand_.offset;
  return !is_packed_ && !coded_ && std::min(span, element_count(operand_.sizes)) >= Lookahead::kLeastBytes / bytes;
}

void RightPanels::look_ahead(const EngineContext& context, const Block& block, Lookahead& ahead) const {
  ahead.clear();
  ahead.add(unpacked(context, block), block.rows, block.columns, size_bytes(dtype()), Lookahead::Use::kRead);
}

Tile RightPanels::unpacked(const EngineContext& context, const Block& block) const {
  Tile source = matrix_of(operand_, context.start(operand_), block.batch);
  source.data += (block.row * source.row_stride + block.column * source.column_stride) * size_bytes(dtype());
  return source;
}

}  // namespace npu
