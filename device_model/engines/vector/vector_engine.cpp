// The vector instruction: cuts its operands into blocks for the interpreter, and shares those between the threads.
#include <algorithm>

#include "device_model/engines/vector/short_rows.h"
#include "device_model/engines/vector/side_by_side.h"
#include "device_model/engines/vector/staged_rows.h"
#include "device_model/engines/vector/vector_interpreter.h"

namespace npu {
namespace {

constexpr int64_t kBlockElements = 1024;
constexpr int64_t kSweepElements = 16 << 10;
constexpr int64_t kReductionBlockElements = 2048;
// A transposed operand is read in squares, so that each of its cache lines is used whole.
constexpr int64_t kTransposedBlockSide = 64;
constexpr int64_t kShortRow = 4;
constexpr int64_t kSmallBlockElements = 128;
// Element-steps that outweigh handing work to another thread.
constexpr int64_t kGrain = 48 << 10;
// A larger result will have left the host's caches before it is read.
constexpr int64_t kCachedElements = 8 << 20;

// Coalesces the axes before and after `split` apart, leaving at least one of each. Returns how many follow it.
int64_t coalesce_around(std::vector<isa::Operand*>& operands, int64_t split) {
  std::array<Dims, 2> sizes;
  std::array<std::vector<Dims>, 2> strides;
  for (const int side : {0, 1}) {
    const auto part = [&](const Dims& dims) {
      return side == 0 ? Dims(dims.begin(), dims.begin() + split) : Dims(dims.begin() + split, dims.end());
    };
    sizes[side] = part(operands[0]->sizes);
    for (const isa::Operand* operand : operands) strides[side].push_back(part(operand->strides));
    coalesce(sizes[side], strides[side]);
    if (!sizes[side].empty()) continue;
    sizes[side] = {1};
    for (Dims& dims : strides[side]) dims = {0};
  }
  for (size_t index = 0; index < operands.size(); ++index) {
    isa::Operand& operand = *operands[index];
    operand.sizes = sizes[0];
    operand.sizes.insert(operand.sizes.end(), sizes[1].begin(), sizes[1].end());
    operand.strides = std::move(strides[0][index]);
    operand.strides.insert(operand.strides.end(), strides[1][index].begin(), strides[1][index].end());
  }
  return std::ssize(sizes[1]);
}

void swap_axes(std::vector<isa::Operand*>& operands, int64_t one, int64_t other) {
  for (isa::Operand* operand : operands) {
    std::swap(operand->sizes[one], operand->sizes[other]);
    std::swap(operand->strides[one], operand->strides[other]);
  }
}

// A block spans the last two axes. If those hold next to nothing, as in a pixel shuffle, others take their places: the
// one along which the result is dense if that is long enough, and the longest.
void enlarge_blocks(std::vector<isa::Operand*>& operands) {
  const Dims& sizes = operands[0]->sizes;
  const int64_t last = std::ssize(sizes) - 1;
  if (last < 2 || sizes[last] * sizes[last - 1] >= kSmallBlockElements) return;
  const auto longest = [&](int64_t end) {
    return std::max_element(sizes.begin(), sizes.begin() + end) - sizes.begin();
  };
  const int64_t dense = std::ranges::find(operands[0]->strides, 1) - operands[0]->strides.begin();
  if (sizes[last] < 2 * kShortRow && dense < last && sizes[dense] >= 2 * kShortRow) swap_axes(operands, dense, last);
  if (sizes[last] * sizes[last - 1] < kSmallBlockElements) swap_axes(operands, longest(last), last - 1);
}

// Threads share out the first axis. With a small stride there, they would write to the same cache lines.
void sort_outer_axes(std::vector<isa::Operand*>& operands) {
  const Dims& strides = operands[0]->strides;
  const auto end = strides.end() - 2;
  for (auto axis = strides.begin(); axis < end; ++axis) {
    swap_axes(operands, axis - strides.begin(), std::max_element(axis, end) - strides.begin());
  }
}

// If an operand's rows are strided but it is dense along another axis, makes that the last of the row axes.
bool expose_transpose(std::vector<isa::Operand*>& operands, int64_t split) {
  for (const isa::Operand* operand : operands) {
    const auto first = operand->strides.begin();
    const int64_t axis = std::find(first, first + split, 1) - first;
    if (operand->strides.back() <= 1 || axis == split) continue;
    swap_axes(operands, axis, split - 1);
    return true;
  }
  return false;
}

}  // namespace

Routine prepare_routine(const isa::Vector& instruction) {
  isa::Vector shaped = instruction;
  std::vector<isa::Operand*> operands;
  operands.reserve(shaped.outputs.size() + shaped.inputs.size());
  for (isa::Operand& operand : shaped.outputs) operands.push_back(&operand);
  for (isa::Operand& operand : shaped.inputs) operands.push_back(&operand);
  const Dims& sizes = operands[0]->sizes;

  const bool reduces = isa::has_reduction(shaped.program);
  if (!reduces) coalesce_around(operands, 0);
  const int64_t row_rank = coalesce_around(operands, std::ssize(sizes) - (reduces ? shaped.row_rank : 1));
  const int64_t split = std::ssize(sizes) - row_rank;
  if (reduces) {
    shaped.row_rank = row_rank;
    if (const std::optional<isa::Vector> unrolled = with_short_rows_unrolled(shaped)) return prepare_routine(*unrolled);
  }
  const bool transposes = expose_transpose(operands, split);
  // Rows as short as an image's three colours would leave most of each vector idle.
  if (transposes && !reduces && sizes.back() < kShortRow && sizes[split - 1] > sizes.back()) {
    swap_axes(operands, split - 1, split);
  }
  if (reduces) {
    if (std::optional<Routine> together = prepare_side_by_side(shaped)) return std::move(*together);
    if (std::optional<Routine> staged = prepare_staged_rows(shaped)) return std::move(*staged);
  } else {
    enlarge_blocks(operands);
    sort_outer_axes(operands);
  }

  const bool bypasses_cache =
      !reduces && !transposes && shaped.outputs.size() == 1 && element_count(sizes) > kCachedElements;
  VectorInterpreter interpreter(shaped.program, shaped.inputs, shaped.outputs, row_rank, bypasses_cache);

  const int64_t columns = element_count(DimsView(sizes).last(row_rank));
  const int64_t rows = sizes[split - 1];
  int64_t block_columns = columns;
  int64_t block_rows = kReductionBlockElements / columns;
  if (!reduces) {
    const int64_t elements = interpreter.is_one_sweep() ? kSweepElements : kBlockElements;
    const int64_t widest = transposes ? std::max(kTransposedBlockSide, elements / rows) : elements;
    block_columns = std::min(columns, round_up(ceil_div(columns, ceil_div(columns, widest)), 32));
    block_rows = elements / block_columns;
  }
  if (transposes) block_rows = round_up(std::max<int64_t>(block_rows, reduces ? 16 : kTransposedBlockSide / 2), 16);
  block_rows = std::clamp<int64_t>(block_rows, 1, rows);

  const int64_t across = ceil_div(columns, block_columns);
  const int64_t down = ceil_div(rows, block_rows);
  const int64_t count = element_count(DimsView(sizes).first(split - 1)) * down * across;
  const int64_t grain = kGrain / (block_rows * block_columns * std::ssize(shaped.program));
  // Without a reduction or a transpose, the host's prefetchers keep up.
  const int64_t element_bytes = interpreter.bytes_per_element();
  const bool looks_ahead = (reduces || transposes) &&
                           element_count(sizes) >= Lookahead::kLeastBytes / std::max<int64_t>(element_bytes, 1) &&
                           block_rows * block_columns * element_bytes <= Lookahead::kMostBlockBytes;
  // A claim takes time, which only a block's earlier steps can hide. Only work that threads share needs one.
  const bool claims_outputs = !interpreter.is_one_sweep() && !bypasses_cache &&
                              count >= 2 * std::max<int64_t>(grain, 1) &&
                              block_rows * block_columns <= 2 * kReductionBlockElements;
  return [=, interpreter = std::move(interpreter)](const EngineContext& context) {
    context.pool.run_ranges(count, grain, [&](int64_t begin, int64_t end) {
      int64_t column = begin % across * block_columns;
      int64_t row = begin / across % down * block_rows;
      int64_t first_row = begin / across / down * rows;
      const auto present = [&] {
        return VectorInterpreter::Block{first_row + row, std::min(block_rows, rows - row), column,
                                        std::min(block_columns, columns - column)};
      };
      for (int64_t index = begin; index < end; ++index) {
        const VectorInterpreter::Block block = present();
        column += block_columns;
        if (column >= columns) {
          column = 0;
          row += block_rows;
        }
        if (row >= rows) {
          row = 0;
          first_row += rows;
        }
        // The thread will most likely take the next range too.
        if (looks_ahead && index + 1 < count) {
          thread_local Lookahead ahead;
          interpreter.look_ahead(context, present(), ahead);
          interpreter.run(context, block, {}, &ahead);
        } else {
          if (claims_outputs) interpreter.claim_outputs(context, block);
          interpreter.run(context, block);
        }
      }
      if (bypasses_cache) simd::finish_bypassing_stores();
    });
  };
}

}  // namespace npu
