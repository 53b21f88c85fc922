#include "device_model/engines/dma/dma_engine.h"

#include <cstring>

#include "device_model/engines/dma/interleave.h"
#include "device_model/engines/engine.h"
#include "device_model/engines/host/panels.h"

namespace npu {
namespace {

constexpr int64_t kGrainBytes = 64 << 10;

// The vector engine's address generators already handle every layout.
Routine prepare_copy(const isa::Operand& source, const isa::Operand& out) {
  return prepare_routine(isa::Vector{.outputs = {out},
                                     .inputs = {source},
                                     .program = {{VectorOp::kLoad, out.dtype}, {VectorOp::kStore, out.dtype, {0}}}});
}

// Each row as one element, if it is as long as one and they all start at whole ones.
std::optional<isa::Operand> with_rows_as_elements(isa::Operand operand) {
  if (operand.rank() < 2 || operand.sizes.back() < 2 || operand.strides.back() != 1) return std::nullopt;
  const int64_t count = operand.sizes.back();
  const int64_t bytes = count * size_bytes(operand.dtype);
  operand.sizes.pop_back();
  operand.strides.pop_back();
  const auto is_whole = [&](int64_t elements) { return elements % count == 0; };
  if ((bytes != 4 && bytes != 8) || !is_whole(operand.offset) || !std::ranges::all_of(operand.strides, is_whole)) {
    return std::nullopt;
  }
  operand.dtype = bytes == 4 ? DType::kI32 : DType::kI64;
  operand.offset /= count;
  for (int64_t& stride : operand.strides) stride /= count;
  return operand;
}

}  // namespace

void copy_bytes(std::byte* destination, const std::byte* source, int64_t size_bytes, ThreadPool& pool) {
  const bool overlaps = std::less()(destination, source + size_bytes) && std::less()(source, destination + size_bytes);
  pool.run_ranges(size_bytes, overlaps ? size_bytes : 4 * kGrainBytes,
                  [&](int64_t begin, int64_t end) { std::memmove(destination + begin, source + begin, end - begin); });
}

// Rows of a few bytes, such as the quads of integer weights, move fastest whole.
Routine prepare_routine(const isa::Copy& instruction) {
  if (std::optional<Routine> woven = prepare_interleave(instruction)) return std::move(*woven);
  Routine by_elements = prepare_copy(instruction.source, instruction.out);
  const std::optional<isa::Operand> source = with_rows_as_elements(instruction.source);
  const std::optional<isa::Operand> out = with_rows_as_elements(instruction.out);
  if (!source || !out || (source->is_contiguous() && out->is_contiguous())) return by_elements;
  return [source = *source, out = *out, by_rows = prepare_copy(*source, *out),
          by_elements = std::move(by_elements)](const EngineContext& context) {
    const auto starts =
        reinterpret_cast<uintptr_t>(context.start(source)) | reinterpret_cast<uintptr_t>(context.start(out));
    (starts % size_bytes(out.dtype) == 0 ? by_rows : by_elements)(context);
  };
}

Routine prepare_routine(const isa::Pack& instruction) {
  return [pack = instruction](const EngineContext& context) {
    const isa::Operand& source = pack.source;
    const int64_t depth = source.sizes[source.rank() - 2];
    const int64_t columns = source.sizes.back();
    const int64_t panel_rows = pack.out.sizes[pack.out.rank() - 2];
    const int64_t panel_stride = panel_rows * isa::kPanelColumns;
    // Four panels at a time use whole cache lines of the source, whichever way it lies.
    constexpr int64_t kColumns = 4 * isa::kPanelColumns;
    const int64_t groups = ceil_div(columns, kColumns);
    const int64_t count = element_count(source.sizes) / (depth * columns) * groups;
    context.pool.run_ranges(count, kGrainBytes / (depth * kColumns * 4), [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        const int64_t batch = index / groups;
        const int64_t column = index % groups * kColumns;
        Tile from = matrix_of(source, context.start(source), batch);
        from.data += column * from.column_stride * size_bytes(source.dtype);
        const int64_t bytes = size_bytes(pack.out.dtype);
        std::byte* to =
            context.start(pack.out) + (batch * round_up(columns, isa::kPanelColumns) + column) * panel_rows * bytes;
        const int64_t width = std::min(kColumns, columns - column);
        if (is_half(pack.out.dtype)) {
          pack_half_panels(from, depth, width, reinterpret_cast<uint16_t*>(to), panel_stride);
        } else {
          pack_panels(from, source.dtype, depth, width, reinterpret_cast<float*>(to), panel_stride);
        }
        for (int64_t panel = 0; panel * isa::kPanelColumns < width; ++panel, to += panel_stride * bytes) {
          std::fill(to + depth * isa::kPanelColumns * bytes, to + panel_stride * bytes, std::byte{0});
        }
      }
    });
  };
}

Routine prepare_routine(const isa::Reinterpret& instruction) {
  return [instruction](const EngineContext& context) {
    const auto& [source, out] = instruction;
    copy_bytes(context.start(out), context.start(source), out.sizes[0] * size_bytes(out.dtype), context.pool);
  };
}

}  // namespace npu
