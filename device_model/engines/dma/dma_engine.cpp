#include "device_model/engines/dma/dma_engine.h"

#include <cstring>

#include "device_model/engines/engine.h"
#include "device_model/engines/host/panels.h"

namespace npu {
namespace {

constexpr int64_t kGrainBytes = 64 << 10;

}  // namespace

void copy_bytes(std::byte* destination, const std::byte* source, int64_t size_bytes, ThreadPool& pool) {
  const bool overlaps = std::less()(destination, source + size_bytes) && std::less()(source, destination + size_bytes);
  pool.run_ranges(size_bytes, overlaps ? size_bytes : 4 * kGrainBytes,
                  [&](int64_t begin, int64_t end) { std::memmove(destination + begin, source + begin, end - begin); });
}

// The vector engine's address generators already handle every layout.
Routine prepare_routine(const isa::Copy& instruction) {
  const DType dtype = instruction.out.dtype;
  return prepare_routine(isa::Vector{.outputs = {instruction.out},
                                     .inputs = {instruction.source},
                                     .program = {{VectorOp::kLoad, dtype}, {VectorOp::kStore, dtype, {0}}}});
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
