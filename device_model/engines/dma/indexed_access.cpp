// Gather and scatter: one walk over the points of an instruction, which checks their indices.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "device_model/engines/engine.h"
#include "device_model/engines/host/element_functions.h"
#include "device_model/engines/host/vector_routines.h"

namespace npu {
namespace {

constexpr int64_t kIndexedGrainBytes = 64 << 10;
constexpr int64_t kMaxOffsets = 512;
constexpr int64_t kMaxLineBytes = 2 << 10;
constexpr int64_t kMaxRunElements = 16 << 10;

// Consecutive points of the last axis. Offsets and steps count elements.
struct Run {
  int64_t count;
  int64_t plain_offset;
  int64_t plain_step;
  int64_t indexed_step;
  int64_t indexed_origin;
  const int64_t* indexed_offsets;  // From there. One for each point, or only the first if they share their indices.
  bool shares_indices;

  int64_t indexed_offset(int64_t point) const {
    return indexed_origin + (shares_indices ? *indexed_offsets + point * indexed_step : indexed_offsets[point]);
  }
};

// Pairs each element of `plain` with the element of `indexed` that its indices name.
class IndexWalk {
 public:
  // `point_bytes` is about what is moved for each point that has indices of its own.
  IndexWalk(const isa::Operand& plain, const isa::Operand& indexed, std::vector<isa::Operand> indices, bool wraps,
            int64_t point_bytes = 0)
      : indices_(std::move(indices)),
        limits_(indexed.sizes.begin() + plain.rank(), indexed.sizes.end()),
        index_steps_(indexed.strides.begin() + plain.rank(), indexed.strides.end()),
        wraps_(wraps),
        lines_(plain.sizes),
        strides_{plain.strides, Dims(indexed.strides.begin(), indexed.strides.begin() + plain.rank())} {
    for (const isa::Operand& index : indices_) strides_.push_back(index.strides);
    coalesce(lines_, strides_);
    if (lines_.empty()) {
      lines_ = {1};
      std::ranges::fill(strides_, Dims{0});
    }
    Dims order(lines_.size());
    std::iota(order.begin(), order.end(), 0);
    const auto is_apart = [&](int64_t axis) { return strides_[1][axis] != 0; };
    const auto apart_end = std::stable_partition(order.begin(), order.end() - 1, is_apart);
    lines_ = permuted(lines_, order);
    for (Dims& strides : strides_) strides = permuted(strides, order);
    length_ = lines_.back();
    lines_.pop_back();
    group_count_ = element_count(DimsView(lines_).first(apart_end - order.begin()));
    shares_indices_ = std::all_of(strides_.begin() + 2, strides_.end(), [](const Dims& s) { return s.back() == 0; });
    lines_share_indices_ = std::all_of(strides_.begin() + 2, strides_.end(), [](const Dims& s) {
      return std::none_of(s.begin(), s.end() - 1, std::identity());
    });
    point_bytes = std::max<int64_t>(point_bytes, shares_indices_ ? size_bytes(plain.dtype) : 16);
    run_length_ =
        std::min({length_, shares_indices_ ? kMaxRunElements : kMaxOffsets, 2 * kIndexedGrainBytes / point_bytes});
    runs_per_line_ = ceil_div(length_, run_length_);
    run_bytes_ = run_length_ * point_bytes + 64;
  }

  // Calls `visit(run)` for each run, or throws Fault. With `in_order`, the points that may name one element are
  // visited by one thread, in row-major order.
  template <class Visit>
  void operator()(const EngineContext& context, bool in_order, const Visit& visit) const {
    const int64_t runs = element_count(lines_) * runs_per_line_;
    const int64_t runs_per_task = in_order ? runs / group_count_ : 1;
    // Which bad index is reported must not depend on the threads, so they leave it to a pass in order.
    std::atomic<bool> strayed = false;
    const auto walk = [&](int64_t begin, int64_t end) {
      std::array<int64_t, kMaxOffsets> offsets;
      // If every line has the same indices, as in resizing, their offsets serve the same run of each line in turn.
      const bool reuses = lines_share_indices_ && (!in_order || runs_per_line_ == 1);
      const int64_t step = reuses ? runs_per_line_ : 1;
      for (int64_t first = begin * runs_per_task; first < begin * runs_per_task + step; ++first) {
        for (int64_t number = first; number < end * runs_per_task && !strayed; number += step) {
          const bool is_found = (reuses && number > first) || find_offsets(context, number, offsets.data(), false);
          is_found ? visit(locate(number, offsets.data())) : strayed.store(true);
        }
      }
    };
    context.pool.run_ranges(runs / runs_per_task, kIndexedGrainBytes / run_bytes_ / runs_per_task, walk);
    std::array<int64_t, kMaxOffsets> unused;
    for (int64_t number = 0; strayed && number < runs; ++number) find_offsets(context, number, unused.data(), true);
  }

 private:
  // Where a run starts: its line, and its first point there.
  struct Start {
    int64_t line;
    int64_t point;
  };
  Start start_of(int64_t number) const {
    const int64_t line = quotient(number, runs_per_line_);
    return {line, (number - line * runs_per_line_) * run_length_};
  }
  int64_t offset_at(Start start, const Dims& strides) const {
    return offset_of(start.line, lines_, strides) + start.point * strides.back();
  }

  Run locate(int64_t number, const int64_t* offsets) const {
    const Start start = start_of(number);
    return {std::min(run_length_, length_ - start.point),
            offset_at(start, strides_[0]),
            strides_[0].back(),
            strides_[1].back(),
            offset_at(start, strides_[1]),
            offsets,
            shares_indices_};
  }

  // Whether all of the run's indices are in range.
  bool find_offsets(const EngineContext& context, int64_t number, int64_t* offsets, bool raise) const {
    const Start start = start_of(number);
    const int64_t count = shares_indices_ ? 1 : std::min(run_length_, length_ - start.point);
    const int64_t indexed_step = strides_[1].back();
    for (int64_t point = 0; point < count; ++point) offsets[point] = point * indexed_step;
    for (size_t which = 0; which < indices_.size(); ++which) {
      const int64_t* given = context.start<int64_t>(indices_[which]) + offset_at(start, strides_[2 + which]);
      const int64_t given_step = strides_[2 + which].back();
      const int64_t limit = limits_[which];
      const int64_t step = index_steps_[which];
      const int64_t wrap = wraps_ ? limit : 0;
      for (int64_t point = 0; point < count; ++point, given += given_step) {
        const int64_t index = *given < 0 ? *given + wrap : *given;
        if (index < 0 || index >= limit) {
          if (!raise) return false;
          throw Fault(
              FaultKind::kIndexOutOfRange,
              "index " + std::to_string(*given) + " is out of range for a dimension of size " + std::to_string(limit));
        }
        offsets[point] += index * step;
      }
    }
    return true;
  }

  std::vector<isa::Operand> indices_;
  Dims limits_;
  Dims index_steps_;
  bool wraps_;
  Dims lines_;                 // The sizes but the last. Those along which `indexed` moves come first.
  std::vector<Dims> strides_;  // Of `plain`, `indexed`, then each index.
  int64_t length_ = 1;
  int64_t group_count_ = 1;  // Of the lines that differ in those first axes.
  bool shares_indices_ = false;
  bool lines_share_indices_ = false;
  int64_t run_length_ = 1;
  int64_t runs_per_line_ = 1;
  int64_t run_bytes_ = 1;
};

using Move = void (*)(const Run& run, std::byte* plain, std::byte* indexed);

template <class T>
void read_run(const Run& given, std::byte* plain, std::byte* indexed) {
  const Run run = given;  // A copy that the stores below cannot change.
  T* to = reinterpret_cast<T*>(plain) + run.plain_offset;
  const T* from = reinterpret_cast<T*>(indexed);
  if (run.shares_indices) {
    return copy_tile(tile_of(from + run.indexed_offset(0), 0, run.indexed_step), tile_of(to, 0, run.plain_step), 1,
                     run.count, sizeof(T));
  }
  for (int64_t point = 0; point < run.count; ++point) to[point * run.plain_step] = from[run.indexed_offset(point)];
}

template <class T, T (*Combine)(T, T)>
void write_run(const Run& given, std::byte* plain, std::byte* indexed) {
  const Run run = given;  // A copy that the stores below cannot change.
  const T* from = reinterpret_cast<T*>(plain) + run.plain_offset;
  if (run.shares_indices && run.plain_step == 1 && run.indexed_step == 1) {
    T* to = reinterpret_cast<T*>(indexed) + run.indexed_offset(0);
    std::transform(to, to + run.count, from, to, [](T held, T next) { return Combine(held, next); });
    return;
  }
  for (int64_t point = 0; point < run.count; ++point) {
    T& element = reinterpret_cast<T*>(indexed)[run.indexed_offset(point)];
    element = Combine(element, from[point * run.plain_step]);
  }
}

template <class T>
T replace(T /*held*/, T next) {
  return next;
}

template <class Choose>
Move for_size(DType dtype, const Choose& choose) {
  if (size_bytes(dtype) <= 2) return size_bytes(dtype) == 1 ? choose(uint8_t{}) : choose(uint16_t{});
  return size_bytes(dtype) == 4 ? choose(uint32_t{}) : choose(uint64_t{});
}

template <VectorOp Op, class T>
T combine(T held, T next) {
  constexpr bool kIsWhole = std::is_integral_v<T> || std::is_same_v<T, Bool>;
  using Wide = std::conditional_t<kIsWhole, int64_t, std::conditional_t<std::is_class_v<T>, float, T>>;
  return convert<T>(apply<Op>(convert<Wide>(held), convert<Wide>(next)));
}

Move find_writer(ScatterKind kind, DType dtype) {
  using enum VectorOp;
  if (kind == ScatterKind::kReplace)
    return for_size(dtype, []<class T>(T) -> Move { return write_run<T, replace<T>>; });
  return with_type(dtype, [&]<class T>(T) -> Move {
    if (kind == ScatterKind::kSum) return write_run<T, combine<kAdd, T>>;
    if (kind == ScatterKind::kProduct) return write_run<T, combine<kMul, T>>;
    return kind == ScatterKind::kMax ? write_run<T, combine<kMax, T>> : write_run<T, combine<kMin, T>>;
  });
}

// Whether the last axis is a short run of memory that shares its indices, as a pixel's channels are.
bool gathers_short_lines(const isa::Gather& gather) {
  const int64_t last = gather.out.rank() - 1;
  const auto is_shared = [&](const isa::Operand& index) { return index.strides[last] == 0; };
  return last > 0 && gather.out.strides[last] == 1 && gather.source.strides[last] == 1 && gather.out.sizes[last] > 1 &&
         gather.out.sizes[last] * size_bytes(gather.out.dtype) <= kMaxLineBytes &&
         std::ranges::all_of(gather.indices, is_shared);
}

// Each such line is one point of the walk, which then finds many at a time.
Routine prepare_lines(isa::Gather gather) {
  const int64_t last = gather.out.rank() - 1;
  const int64_t bytes = size_bytes(gather.out.dtype);
  const int64_t line_bytes = gather.out.sizes[last] * bytes;
  const auto drop_line = [&](isa::Operand& operand) {
    operand.sizes.erase(operand.sizes.begin() + last);
    operand.strides.erase(operand.strides.begin() + last);
  };
  drop_line(gather.out);
  drop_line(gather.source);
  std::ranges::for_each(gather.indices, drop_line);
  return [=, walk = IndexWalk(gather.out, gather.source, gather.indices, gather.wrap_negative, line_bytes)](
             const EngineContext& context) {
    walk(context, false, [&](const Run& run) {
      std::byte* const to = context.start(gather.out) + run.plain_offset * bytes;
      const std::byte* const from = context.start(gather.source);
      for (int64_t point = 0; point < run.count; ++point) {
        std::memmove(to + point * run.plain_step * bytes, from + run.indexed_offset(point) * bytes, line_bytes);
      }
    });
  };
}

}  // namespace

Routine prepare_routine(const isa::Gather& instruction) {
  if (gathers_short_lines(instruction)) return prepare_lines(instruction);
  return [gather = instruction,
          walk = IndexWalk(instruction.out, instruction.source, instruction.indices, instruction.wrap_negative),
          move = for_size(instruction.out.dtype, []<class T>(T) -> Move { return read_run<T>; })](
             const EngineContext& context) {
    walk(context, false, [&](const Run& run) { move(run, context.start(gather.out), context.start(gather.source)); });
  };
}

Routine prepare_routine(const isa::Scatter& instruction) {
  bool walks_alike = true;
  for (int64_t axis = 0; axis < instruction.out.rank(); ++axis) {
    walks_alike &= instruction.out.sizes[axis] == 1 || instruction.out.strides[axis] == instruction.base.strides[axis];
  }
  return [scatter = instruction, walks_alike,
          walk = IndexWalk(instruction.source, instruction.target, instruction.indices, instruction.wrap_negative),
          copy = prepare_routine(isa::Copy{instruction.base, instruction.out}),
          move = find_writer(instruction.kind, instruction.out.dtype)](const EngineContext& context) {
    walk(context, false, [](const Run& /*checked*/) {});
    if (!walks_alike || context.start(scatter.base) != context.start(scatter.out)) copy(context);
    walk(context, true,
         [&](const Run& run) { move(run, context.start(scatter.source), context.start(scatter.target)); });
  };
}

}  // namespace npu
