#include "device_model/engines/vector/vector_interpreter.h"

#include <utility>

#include "device_model/engines/host/element_functions.h"
#include "device_model/engines/host/scratch.h"
#include "device_model/engines/host/simd/half_kernels.h"
#include "device_model/engines/host/vector_routines.h"
#include "device_model/engines/vector/backtrack.h"
#include "device_model/engines/vector/half_roundings.h"

namespace npu {
namespace {

constexpr size_t kMaxLinks = 16;
// A shorter piece of a row costs more to interpret than to copy.
constexpr int64_t kMinStretch = 512;

bool is_reduction(VectorOp op) { return form_of(op) == VectorForm::kReduce; }

// Calls `visit(first, count, offset)` for each evenly strided run of a row's columns.
template <class Visit>
void for_each_run(DimsView sizes, DimsView strides, int64_t column, int64_t columns, const Visit& visit) {
  if (sizes.size() <= 1) return visit(0, columns, sizes.empty() ? 0 : column * strides[0]);
  for (int64_t done = 0; done < columns;) {
    const int64_t count = std::min(columns - done, sizes.back() - (column + done) % sizes.back());
    visit(done, count, offset_of(column + done, sizes, strides));
    done += count;
  }
}

// Rows that follow one another in a tile are one long row, which saves the tail of each.
bool can_flatten(const Tile& tile, int64_t columns) {
  const bool is_dense = tile.row_stride == columns && (tile.column_stride == 1 || columns == 1);
  return is_dense || (tile.row_stride == 0 && tile.column_stride == 0);
}

Tile advanced(Tile tile, int64_t elements, int64_t element_bytes) {
  tile.data += elements * element_bytes;
  return tile;
}

}  // namespace

struct VectorInterpreter::Frame {
  const EngineContext& context;
  Block block;
  Tile product;
  Tile* values;  // Of each step.
  std::byte* slots;
  int64_t slot_bytes;
  Lookahead* ahead;

  std::byte* slot(int index) const { return slots + index * slot_bytes; }
  int64_t rows(const Step& step) const { return step.varies_by_row ? block.rows : 1; }
  int64_t columns(const Step& step) const { return step.varies_by_column ? block.columns : 1; }
  Tile own_tile(const Step& step) const {
    return {slot(step.slot), step.varies_by_row ? columns(step) : 0, step.varies_by_column ? 1 : 0};
  }
  int64_t row_offset(const Memory& memory) const {
    return memory.operand.offset + offset_of(block.row, memory.operand.sizes, memory.operand.strides);
  }
  // At column 0 of the block's first row.
  Tile rows_in(const Memory& memory, int64_t element_bytes) const {
    return {context.buffers[memory.operand.buffer] + row_offset(memory) * element_bytes, memory.operand.strides.back(),
            memory.column_strides.empty() ? 0 : memory.column_strides.back()};
  }
  ByteRows byte_rows(const Memory& memory) const {
    const int64_t bytes = size_bytes(memory.operand.dtype);
    return ByteRows::of(rows_in(memory, bytes), bytes);
  }
};

VectorInterpreter::VectorInterpreter(const isa::VectorProgram& given, std::span<const isa::Operand> inputs,
                                     std::span<const isa::Operand> outputs, int64_t row_rank, bool bypasses_cache)
    : input_count_(inputs.size()), bypasses_cache_(bypasses_cache) {
  const bool has_halves = std::ranges::any_of(given, is_half, &isa::Step::dtype);
  const isa::VectorProgram shorter = has_halves ? without_idle_roundings(given) : isa::VectorProgram();
  const isa::VectorProgram& program = has_halves ? shorter : given;
  for (const std::span<const isa::Operand> operands : {inputs, outputs}) {
    for (const isa::Operand& operand : operands) {
      Memory memory{operand, Dims(operand.sizes.end() - row_rank, operand.sizes.end()),
                    Dims(operand.strides.end() - row_rank, operand.strides.end())};
      memory.operand.sizes.resize(operand.rank() - row_rank);
      memory.operand.strides.resize(operand.rank() - row_rank);
      coalesce(memory.column_sizes, {&memory.column_strides, 1});
      if (memory.column_strides == Dims{0}) memory.column_sizes = memory.column_strides = {};
      if (memory.column_sizes.size() > 1 && memory.column_sizes.back() >= kMinStretch) {
        stretch_ = memory.column_sizes.back();
      }
      memories_.push_back(std::move(memory));
    }
  }
  for (const isa::Step& step : program) {
    const Step planned = plan_step(step, inputs.size());
    if (step.op == VectorOp::kStore) {
      const Memory& memory = memories_[planned.memory];
      Step& previous = steps_.back();
      // A value that lives in its output would be lost to another store there.
      const auto shares_output = [&](const isa::Step& other) {
        return other.op == VectorOp::kStore && other.immediate == step.immediate && &other != &step;
      };
      previous.writes_through = planned.arguments[0] + 1 == steps_.size() && previous.routine != nullptr &&
                                previous.varies_by_column && memory.column_strides == Dims{1} &&
                                std::ranges::none_of(program, shares_output) &&
                                (previous.varies_by_row || memory.operand.sizes.back() == 1);
      stores_whole_rows_ |= !memory.column_sizes.empty();
    }
    steps_.push_back(planned);
  }
  find_roundings(program);
  if (has_halves) find_half_roundings(program);
  find_chains();
  assign_slots();
  if (isa::has_reduction(program)) plan_passes();
}

VectorInterpreter::Step VectorInterpreter::plan_step(const isa::Step& step, size_t input_count) const {
  Step planned{step.op, step.dtype, size_bytes(step.dtype), step.arguments.size(), {}, step.immediate};
  for (size_t index = 0; index < planned.arity; ++index) {
    planned.arguments[index] = static_cast<int>(step.arguments[index]);
    const Step& argument = steps_[planned.arguments[index]];
    planned.varies_by_row |= argument.varies_by_row;
    planned.varies_by_column |= argument.varies_by_column;
    planned.pass = std::max(planned.pass, argument.pass);
  }
  if (step.op == VectorOp::kLoad || step.op == VectorOp::kOffset || step.op == VectorOp::kStore) {
    planned.memory = static_cast<int>(step.immediate + (step.op == VectorOp::kStore ? input_count : 0));
    const Memory& memory = memories_[planned.memory];
    planned.varies_by_row = memory.operand.strides.back() != 0 && memory.operand.sizes.back() > 1;
    planned.varies_by_column = !memory.column_sizes.empty();
  } else if (step.op == VectorOp::kProduct) {
    planned.varies_by_row = planned.varies_by_column = true;
  } else if (step.op == VectorOp::kConvert) {
    planned.routine = find_conversion(steps_[planned.arguments[0]].dtype, step.dtype);
  } else if (planned.arity > 0) {
    planned.routine = find_routine(step.op, steps_[step.arguments.back()].dtype);
  }
  if (is_reduction(step.op)) {
    const DType wide = is_float(step.dtype) ? DType::kF64 : DType::kI64;
    planned.combine = find_routine(combiner_of(step.op), wide);
    planned.narrow = find_conversion(wide, step.dtype);
    planned.varies_by_column = false;
    ++planned.pass;
  }
  return planned;
}

std::vector<int> VectorInterpreter::count_uses() const {
  std::vector<int> uses(steps_.size());
  for (const Step& step : steps_) {
    for (size_t argument = 0; argument < step.arity; ++argument) ++uses[step.arguments[argument]];
  }
  return uses;
}

void VectorInterpreter::find_roundings(const isa::VectorProgram& program) {
  for (int index = 0; index < std::ssize(steps_); ++index) {
    Step& step = steps_[index];
    if (step.op != VectorOp::kConvert || !step.varies_by_column) continue;
    Backtrack value(program, {}, index);
    const std::optional<simd::Rounding> rounding = value.take_rounding();
    if (!rounding) continue;
    const std::vector<int> uses = count_uses();
    std::vector<int> between;
    for (int at = step.arguments[0]; at != value.index(); at = steps_[at].arguments[0]) between.push_back(at);
    if (std::ranges::any_of(between, [&](int at) { return uses[at] > 1; })) continue;
    for (const int at : between) {
      steps_[at].is_deferred = true;
      steps_[at].arity = 0;
    }
    step.arguments[0] = static_cast<int>(value.index());
    step.rounding = rounding;
  }
}

void VectorInterpreter::find_half_roundings(const isa::VectorProgram& program) {
  const std::vector<int> uses = count_uses();
  for (int index = 0; index < std::ssize(steps_); ++index) {
    Step& step = steps_[index];
    const std::optional<DType> half = rounding_at(program, index);
    if (!half || uses[step.arguments[0]] > 1) continue;
    Step& narrowing = steps_[step.arguments[0]];
    narrowing.is_deferred = true;
    narrowing.arity = 0;
    step.arguments[0] = narrowing.arguments[0];
    step.through = *half;
    step.routine = simd::rounding_through(*half);
  }
}

void VectorInterpreter::find_chains() {
  using enum VectorOp;
  const std::vector<int> uses = count_uses();
  for (int index = 0; index < std::ssize(steps_); ++index) {
    Step& step = steps_[index];
    if (step.is_deferred) continue;
    const bool commutes = step.op == kAdd || step.op == kMul;
    const bool is_link =
        commutes || step.op == kSub || step.op == kDiv || step.op == kMax || step.op == kMin || is_half(step.through);
    if (step.dtype != DType::kF32 || !is_link) continue;
    const auto can_extend = [&](int earlier) {
      const Step& link = steps_[earlier];
      return !link.chain.empty() && link.chain.size() < kMaxLinks && uses[earlier] == 1 &&
             link.varies_by_row == step.varies_by_row;
    };
    int& first = step.arguments[0];
    if (commutes && !can_extend(first) && (can_extend(step.arguments[1]) || !steps_[first].varies_by_column)) {
      std::swap(first, step.arguments[1]);
    }
    if (!steps_[first].varies_by_column) continue;
    if (can_extend(first)) {
      steps_[first].is_deferred = true;
      step.chain = std::exchange(steps_[first].chain, {});
    }
    step.chain.push_back(index);
  }
}

// A slot is reused after its value's last use. A reduction keeps three, as later passes read it: the result, the wide
// total and the latest run. Slot 0 is for spreading a value along the row.
void VectorInterpreter::assign_slots() {
  std::vector<size_t> last_use(steps_.size());
  const auto for_each_read = [&](const Step& step, const auto& visit) {
    if (step.is_deferred) return;
    for (size_t argument = 0; step.chain.empty() && argument < step.arity; ++argument) visit(step.arguments[argument]);
    if (!step.chain.empty()) visit(steps_[step.chain[0]].arguments[0]);
    for (const int link : step.chain) {
      if (steps_[link].arity == 2) visit(steps_[link].arguments[1]);
    }
  };
  for (size_t index = 0; index < steps_.size(); ++index) {
    for_each_read(steps_[index], [&](int used) { last_use[used] = index; });
  }
  slot_count_ = 1;
  std::vector<int> vacant;
  for (size_t index = 0; index < steps_.size(); ++index) {
    Step& step = steps_[index];
    if (is_reduction(step.op)) {
      step.slot = std::exchange(slot_count_, slot_count_ + 3);
    } else if (step.op != VectorOp::kStore && !step.is_deferred) {
      if (vacant.empty()) vacant.push_back(slot_count_++);
      step.slot = vacant.back();
      vacant.pop_back();
    }
    for_each_read(step, [&](int used) {
      if (last_use[used] != index || is_reduction(steps_[used].op)) return;
      vacant.push_back(steps_[used].slot);
      last_use[used] = 0;
    });
  }
}

void VectorInterpreter::plan_passes() {
  const int last = std::ranges::max(steps_, {}, &Step::pass).pass;
  for (int pass = 0; pass <= last; ++pass) {
    std::vector<bool> needed(steps_.size());
    std::vector<int>& order = passes_.emplace_back();
    for (int index = static_cast<int>(steps_.size()); index-- > 0;) {
      const Step& step = steps_[index];
      if (is_reduction(step.op)) needed[index] = step.pass == pass + 1;
      if (step.op == VectorOp::kStore) needed[index] = pass == last;
      if (!needed[index]) continue;
      order.push_back(index);
      for (size_t argument = 0; argument < step.arity; ++argument) needed[step.arguments[argument]] = true;
    }
    std::ranges::reverse(order);
  }
}

bool VectorInterpreter::is_one_sweep() const {
  const auto is_in_place = [](const Memory& memory) {
    return memory.column_strides.empty() || memory.column_strides == Dims{1};
  };
  const auto computes = [](const Step& step) {
    return step.op == VectorOp::kOffset || (step.routine != nullptr && !step.is_deferred);
  };
  return std::ranges::all_of(memories_, is_in_place) && std::ranges::count_if(steps_, computes) <= 1;
}

bool VectorInterpreter::Memory::is_worth_fetching() const {
  if (operand.buffer == isa::kNoBuffer || column_sizes.empty() || std::ranges::max(operand.strides) == 0) return false;
  return column_sizes.size() == 1 || column_sizes.back() * size_bytes(operand.dtype) >= kCacheLineBytes;
}

int64_t VectorInterpreter::bytes_per_element() const {
  int64_t bytes = 0;
  for (const Memory& memory : memories_) bytes += memory.is_worth_fetching() ? size_bytes(memory.operand.dtype) : 0;
  return bytes;
}

int64_t VectorInterpreter::count_sweeps(int64_t columns) const {
  if (passes_.empty() || columns <= isa::kReductionRun) {
    return std::max<int64_t>(1, std::ranges::count_if(steps_, &Step::sweeps));
  }
  int64_t sweeps = 0;
  for (const std::vector<int>& pass : passes_) {
    sweeps += std::ranges::count_if(pass, [&](int index) { return steps_[index].sweeps(); });
  }
  return std::max<int64_t>(1, sweeps * (columns / isa::kReductionRun));
}

void VectorInterpreter::look_ahead(const EngineContext& context, const Block& block, Lookahead& ahead) const {
  ahead.clear();
  for (size_t index = 0; index < memories_.size(); ++index) {
    const Memory& memory = memories_[index];
    if (!memory.is_worth_fetching()) continue;
    const int64_t bytes = size_bytes(memory.operand.dtype);
    const Tile rows = Frame{context, block}.rows_in(memory, bytes);
    const Lookahead::Use use = index < input_count_ ? Lookahead::Use::kRead : Lookahead::Use::kWrite;
    for_each_run(memory.column_sizes, memory.column_strides, block.column, block.columns,
                 [&](int64_t, int64_t count, int64_t offset) {
                   ahead.add(advanced(rows, offset, bytes), block.rows, count, bytes, use);
                 });
  }
}

void VectorInterpreter::run(const EngineContext& context, const Block& block, const Tile& product,
                            Lookahead* ahead) const {
  thread_local Scratch scratch;
  const int64_t run_columns = passes_.empty() ? block.columns : std::min(block.columns, isa::kReductionRun);
  // The odd cache line keeps the slots from sharing cache sets.
  const int64_t slot_bytes = round_up(block.rows * run_columns * 8, 128) + 64;
  auto* slots = scratch.get<std::byte>(slot_count_ * slot_bytes + std::ssize(steps_) * int64_t{sizeof(Tile)});
  Frame frame{context, block,      product, reinterpret_cast<Tile*>(slots + slot_count_ * slot_bytes),
              slots,   slot_bytes, ahead};
  if (ahead != nullptr) ahead->divide(count_sweeps(block.columns));
  if (run_columns == block.columns) {
    for (int index = 0; index < std::ssize(steps_); ++index) execute(index, frame, true);
    return;
  }
  for (const std::vector<int>& pass : passes_) {
    const bool is_last = &pass == &passes_.back();
    const int64_t end = is_last && !stores_whole_rows_ ? 1 : block.columns;
    for (int64_t column = 0; column < end; column += frame.block.columns) {
      frame.block.column = column;
      frame.block.columns = std::min(run_columns, block.columns - column);
      // Only reductions need whole runs. A piece that lies in one stretch of memory is read in place.
      if (is_last && stretch_ > 0) frame.block.columns = std::min(frame.block.columns, stretch_ - column % stretch_);
      for (const int index : pass) {
        // A row's single value may replace an input that every run reads, so it is stored by the last of them.
        const bool is_for_row = steps_[index].op == VectorOp::kStore && !steps_[index].varies_by_column;
        if (!is_for_row || column + frame.block.columns >= end) execute(index, frame, is_last);
      }
    }
  }
}

void VectorInterpreter::claim_outputs(const EngineContext& context, const Block& block) const {
  for (const Memory& memory : std::span(memories_).subspan(input_count_)) {
    if (memory.is_dense())
      Frame{context, block}.byte_rows(memory).from(0, block.column).claim(block.rows, block.columns);
  }
}

ByteRows VectorInterpreter::first_dense_output(const EngineContext& context, int64_t row) const {
  const auto outputs = std::span(memories_).subspan(input_count_);
  const auto found = std::ranges::find_if(outputs, &Memory::is_dense);
  return found == outputs.end() ? ByteRows{} : Frame{context, {.row = row}}.byte_rows(*found);
}

void VectorInterpreter::execute(int index, const Frame& frame, bool last_pass) const {
  const Step& step = steps_[index];
  Tile& value = frame.values[index];
  if (frame.ahead != nullptr && step.sweeps()) frame.ahead->fetch_share();
  if (step.op == VectorOp::kLoad || step.op == VectorOp::kOffset) {
    load(step, value, frame);
  } else if (step.op == VectorOp::kConstant) {
    value = tile_of(&step.immediate, 0, 0);
  } else if (step.op == VectorOp::kProduct) {
    value = frame.product;
  } else if (step.op == VectorOp::kStore) {
    if (!steps_[index - 1].writes_through) store(step, frame);
  } else if (step.combine != nullptr) {
    reduce(step, value, frame);
  } else if (!step.is_deferred) {
    value = step.writes_through && last_pass
                ? advanced(frame.rows_in(memories_[steps_[index + 1].memory], step.element_bytes), frame.block.column,
                           step.element_bytes)
                : frame.own_tile(step);
    step.chain.size() > (bypasses_cache_ ? 0 : 1) ? compute_chain(step, value, frame) : compute(step, value, frame);
  }
}

void VectorInterpreter::load(const Step& step, Tile& value, const Frame& frame) const {
  const Memory& memory = memories_[step.memory];
  const int64_t bytes = step.element_bytes;
  const auto for_runs = [&](const auto& visit) {
    value = frame.own_tile(step);
    for_each_run(memory.column_sizes, memory.column_strides, frame.block.column, frame.columns(step), visit);
  };
  if (step.op == VectorOp::kOffset) {
    const int64_t start = frame.row_offset(memory);
    const int64_t stride = step.varies_by_column ? memory.column_strides.back() : 0;
    return for_runs([&](int64_t first, int64_t count, int64_t offset) {
      for (int64_t row = 0; row < frame.rows(step); ++row) {
        int64_t* to = value.row<int64_t>(row) + first;
        const int64_t base = start + offset + row * memory.operand.strides.back();
        for (int64_t column = 0; column < count; ++column) to[column] = base + column * stride;
      }
    });
  }
  const Tile source = frame.rows_in(memory, bytes);
  if (memory.column_sizes.size() <= 1 && source.column_stride <= 1) {
    value = advanced(source, frame.block.column * source.column_stride, bytes);
    return;
  }
  if (source.column_stride == 1) {
    const int64_t stretch = memory.column_sizes.back();
    if (frame.block.column % stretch + frame.block.columns <= stretch) {
      value = advanced(source, offset_of(frame.block.column, memory.column_sizes, memory.column_strides), bytes);
      return;
    }
  }
  for_runs([&](int64_t first, int64_t count, int64_t offset) {
    copy_tile(advanced(source, offset, bytes), advanced(value, first, bytes), frame.rows(step), count, bytes);
  });
}

void VectorInterpreter::store(const Step& step, const Frame& frame) const {
  const Memory& memory = memories_[step.memory];
  const int64_t bytes = step.element_bytes;
  const Tile& value = frame.values[step.arguments[0]];
  const Tile out = frame.rows_in(memory, bytes);
  for_each_run(memory.column_sizes, memory.column_strides, frame.block.column, frame.columns(step),
               [&](int64_t first, int64_t count, int64_t offset) {
                 copy_tile(advanced(value, first * value.column_stride, bytes), advanced(out, offset, bytes),
                           frame.rows(step), count, bytes);
               });
}

void VectorInterpreter::compute(const Step& step, const Tile& out, const Frame& frame) const {
  const int64_t rows = frame.rows(step);
  const int64_t columns = frame.columns(step);
  std::array<Tile, 3> arguments;
  bool is_flat = rows > 1 && out.row_stride == columns;
  for (size_t index = 0; index < step.arity; ++index) {
    arguments[index] = frame.values[step.arguments[index]];
    is_flat &= can_flatten(arguments[index], columns);
  }
  if (step.rounding) {
    return round_to_bytes_(*step.rounding, arguments[0], out, is_flat ? 1 : rows, is_flat ? rows * columns : columns);
  }
  if (!is_flat) return step.routine(arguments.data(), out, rows, columns);
  for (size_t index = 0; index < step.arity; ++index) {
    arguments[index].column_stride = arguments[index].row_stride != 0 ? 1 : 0;
  }
  step.routine(arguments.data(), out, 1, rows * columns);
}

void VectorInterpreter::compute_chain(const Step& step, const Tile& out, const Frame& frame) const {
  thread_local std::array<simd::Link, kMaxLinks> links;
  simd::Chain chain{frame.values[steps_[step.chain[0]].arguments[0]],
                    {links.data(), step.chain.size()},
                    out,
                    frame.rows(step),
                    frame.block.columns,
                    bypasses_cache_ && step.writes_through};
  const auto is_dense = [&](const Tile& tile) { return tile.row_stride == chain.columns && tile.column_stride == 1; };
  bool is_flat = is_dense(chain.first) && is_dense(out) && chain.columns > 1;
  for (size_t index = 0; index < step.chain.size(); ++index) {
    const Step& link = steps_[step.chain[index]];
    links[index] = {link.op, link.arity == 2 ? frame.values[link.arguments[1]] : Tile{}, link.through};
    is_flat &= can_flatten(links[index].operand, chain.columns);
  }
  if (is_flat) chain.columns *= std::exchange(chain.rows, 1);
  run_chain_(chain);
}

void VectorInterpreter::reduce(const Step& step, Tile& value, const Frame& frame) const {
  const int64_t rows = frame.rows(step);
  const int64_t columns = frame.block.columns;
  Tile source = frame.values[step.arguments[0]];
  if (source.column_stride == 0 && columns > 1) {
    const Tile spread{frame.slot(0), columns, 1};
    copy_tile(source, spread, rows, columns, step.element_bytes);
    source = spread;
  }
  const std::array<Tile, 2> total_and_run{{{frame.slot(step.slot + 1), 0, 1}, {frame.slot(step.slot + 2), 0, 1}}};
  const bool is_first_run = frame.block.column == 0;
  step.routine(&source, total_and_run[is_first_run ? 0 : 1], rows, columns);
  if (!is_first_run) step.combine(total_and_run.data(), total_and_run[0], 1, rows);
  value = frame.own_tile(step);
  step.narrow(total_and_run.data(), value, 1, rows);
}

}  // namespace npu
