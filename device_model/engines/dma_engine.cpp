#include "device_model/engines/dma_engine.h"

#include <cstring>

#include "device_model/engines/engine.h"
#include "device_model/engines/panels.h"
#include "device_model/engines/vector_routines.h"
#include "device_model/isa/fault.h"

namespace npu {
namespace {

constexpr int64_t kGrainBytes = 64 << 10;

// A gather, as runs of elements that share their indices.
class Gatherer {
 public:
  explicit Gatherer(const isa::Gather& gather) : gather_(gather), sizes_(gather.out.sizes) {
    strides_ = {gather.out.strides, Dims(gather.source.strides.begin(), gather.source.strides.begin() + sizes_.size())};
    for (const isa::Operand& index : gather.indices) strides_.push_back(index.strides);
    coalesce(sizes_, strides_);
    if (!sizes_.empty() && std::all_of(strides_.begin() + 2, strides_.end(), [](auto& s) { return s.back() == 0; })) {
      run_length_ = sizes_.back();
      out_step_ = strides_[0].back();
      source_step_ = strides_[1].back();
      sizes_.pop_back();
    }
  }

  void operator()(const EngineContext& context) const {
    const int64_t bytes = size_bytes(gather_.out.dtype);
    // Which bad index is reported must not depend on the threads, so they leave it to a pass in order.
    std::atomic<bool> strayed = false;
    context.pool.run_ranges(
        element_count(sizes_), kGrainBytes / (run_length_ * bytes + 64), [&](int64_t begin, int64_t end) {
          for (int64_t run = begin; run < end && !strayed; ++run) {
            const std::optional<int64_t> offset = source_offset(context, run, false);
            if (!offset) return strayed.store(true);
            const int64_t out_offset = offset_of(run, sizes_, strides_[0]);
            copy_tile({context.start(gather_.source) + *offset * bytes, 0, source_step_},
                      {context.start(gather_.out) + out_offset * bytes, 0, out_step_}, 1, run_length_, bytes);
          }
        });
    for (int64_t run = 0; strayed && run < element_count(sizes_); ++run) source_offset(context, run, true);
  }

 private:
  std::optional<int64_t> source_offset(const EngineContext& context, int64_t run, bool raise) const {
    int64_t offset = offset_of(run, sizes_, strides_[1]);
    for (size_t which = 0; which < gather_.indices.size(); ++which) {
      const size_t axis = gather_.out.sizes.size() + which;
      const int64_t size = gather_.source.sizes[axis];
      const int64_t given = context.start<int64_t>(gather_.indices[which])[offset_of(run, sizes_, strides_[2 + which])];
      const int64_t index = given < 0 && gather_.wrap_negative ? given + size : given;
      if (index < 0 || index >= size) {
        if (!raise) return std::nullopt;
        throw Fault(
            FaultKind::kIndexOutOfRange,
            "index " + std::to_string(given) + " is out of range for a dimension of size " + std::to_string(size));
      }
      offset += index * gather_.source.strides[axis];
    }
    return offset;
  }

  isa::Gather gather_;
  Dims sizes_;
  std::vector<Dims> strides_;  // Of the output, the source, then each index.
  int64_t run_length_ = 1;
  int64_t out_step_ = 0;
  int64_t source_step_ = 0;
};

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

Routine prepare_routine(const isa::Gather& instruction) { return Gatherer(instruction); }

Routine prepare_routine(const isa::Pack& instruction) {
  return [pack = instruction](const EngineContext& context) {
    const isa::Operand& source = pack.source;
    const int64_t depth = source.sizes[source.rank() - 2];
    const int64_t columns = source.sizes.back();
    const int64_t panel_stride = depth * isa::kPanelColumns;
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
        float* to = context.start<float>(pack.out) + (batch * round_up(columns, isa::kPanelColumns) + column) * depth;
        pack_panels(from, source.dtype, depth, std::min(kColumns, columns - column), to, panel_stride);
      }
    });
  };
}

}  // namespace npu
