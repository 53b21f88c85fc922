#include "device_model/tiles/interpreter.h"

#include <cstring>
#include <map>
#include <set>
#include <stdexcept>

#include "device_model/engines/engine.h"
#include "device_model/isa/codec.h"
#include "device_model/tiles/elements.h"

namespace npu::tiles {
namespace {

using namespace timing;
using Bytes = std::vector<std::byte>;

// Large in every type, so that it shows through a sum or a maximum.
constexpr std::byte kSpoilt{0x7B};
// The engines may read a little past an operand.
constexpr size_t kSpareBytes = 256;

void require(bool holds, const char* problem, int step) {
  if (!holds) throw std::logic_error("the tile program has a fault at step " + std::to_string(step) + ": " + problem);
}

struct Number {
  DType dtype;
  uint64_t bits = 0;
};

Number read(const std::byte* place, DType dtype) {
  Number number{dtype};
  std::memcpy(&number.bits, place, size_bytes(dtype));
  return number;
}

class Interpreter {
 public:
  Interpreter(const Program& program, const Workload& workload, const TileProgram& tiles, std::span<Bytes> arguments)
      : workload_(workload),
        instructions_(isa::decode(program.words)),
        arguments_(arguments),
        sram_(tiles.sram_bytes, kSpoilt),
        operands_(workload.steps.size()),
        layouts_(workload.values.size()),
        temporaries_(workload.values.size()),
        arena_bytes_(program.arena_bytes) {
    std::set<int> streamed;
    for (const Stage& stage : tiles.stages) {
      if (!stage.has_boxes) streamed.insert(stage.first_step);
      for (int step = stage.first_step; step <= stage.last_step; ++step) list_operands(step, stage.has_boxes);
    }
    std::vector<Part> resident = tiles.resident;
    std::erase_if(resident, [&](const Part& part) { return streamed.contains(part.step); });
    for (const Part& part : resident) {
      for_each_element(part,
                       [&](const Element& element) { add_cell(kept_layout(part), element, access_of(part).dtype); });
    }
    for (auto& [offset, layout] : resident_layouts_) lay_out(layout);
    for (size_t value = 0; value < layouts_.size(); ++value)
      temporaries_[value].resize(lay_out(layouts_[value]), kSpoilt);
    for (const Part& part : resident) {
      for_each_element(part, [&](const Element& element) { put_on_chip(part, element, from_dram(part, element)); });
    }
    for (const Stage& stage : tiles.stages) {
      for (const Stage& later : tiles.stages) {
        if (later.prefetch && later.has_boxes && later.prefetch->first_step == stage.first_step) prefetch(later);
      }
      stage.has_boxes ? run_tiles(stage) : stream(stage);
    }
  }

  const Movement& movement() const { return movement_; }

 private:
  struct Cell {
    DType dtype;
    int64_t offset_bytes = 0;
  };
  using Layout = std::map<int64_t, Cell>;  // By the element's offset in the host's buffer.

  const Access& access_of(const Part& part) const { return workload_.steps[part.step].accesses[part.access]; }
  const OperandElements& listed(const Part& part) const { return operands_[part.step][part.access]; }
  bool is_temporary(const Access& access) const {
    return workload_.values[access.value].kind == Value::Kind::kTemporary;
  }
  Layout& kept_layout(const Part& part) {
    return is_temporary(access_of(part)) ? layouts_[access_of(part).value] : resident_layouts_[part.offset_bytes];
  }

  static void add_cell(Layout& layout, const Element& element, DType dtype) {
    layout.insert_or_assign(element.value_offset, Cell{dtype});
  }

  static int64_t lay_out(Layout& layout) {
    int64_t total_bytes = 0;
    for (auto& [address, cell] : layout) total_bytes = (cell.offset_bytes = total_bytes) + size_bytes(cell.dtype);
    return total_bytes;
  }

  void list_operands(int index, bool has_boxes) {
    const Step& step = workload_.steps[index];
    require(!std::holds_alternative<isa::Winograd>(instructions_[step.instruction]), "it has Winograd's form", index);
    require(!std::holds_alternative<isa::Jump>(instructions_[step.instruction]), "it has a jump", index);
    operands_[index] = list_elements(instructions_, step, has_boxes);
    for (size_t number = 0; number < step.accesses.size(); ++number) {
      const Access& access = step.accesses[number];
      if (!access.is_write || !is_temporary(access)) continue;
      for (const Element& element : operands_[index][number].elements)
        add_cell(layouts_[access.value], element, access.dtype);
    }
  }

  // A streamed operand has no positions, so each of its parts stands for all of it.
  template <class Visit>
  void for_each_element(const Part& part, const Visit& visit) const {
    for (const Element& element : listed(part).elements) {
      bool is_inside = true;
      for (int axis = 0; axis < kAxisCount && is_inside; ++axis) {
        const auto [first, count, step] = part.box[axis];
        const int64_t distance = element.at[axis] - first;
        is_inside = distance >= 0 && distance < count * step && (step == 1 || distance % step == 0);
      }
      if (is_inside) visit(element);
    }
  }

  void run(const Routine& routine, std::span<std::byte* const> buffers) { routine({buffers, pool_}); }

  Number converted(Number number, DType dtype) {
    if (number.dtype == dtype) return number;
    Routine& routine = conversions_[{number.dtype, dtype}];
    if (!routine) {
      routine = prepare(isa::Vector{
          {{1, dtype, 0, {1}, {1}}},
          {{0, number.dtype, 0, {1}, {1}}},
          {{VectorOp::kLoad, number.dtype}, {VectorOp::kConvert, dtype, {0}}, {VectorOp::kStore, dtype, {1}}}});
    }
    std::array<uint64_t, 2 * kSpareBytes / sizeof(uint64_t)> words{number.bits};
    auto* const source = reinterpret_cast<std::byte*>(words.data());
    run(routine, std::array{source, source + kSpareBytes});
    return read(source + kSpareBytes, dtype);
  }

  void write(std::byte* place, Number number, DType dtype) {
    const Number result = converted(number, dtype);
    std::memcpy(place, &result.bits, size_bytes(dtype));
  }

  static const Cell& cell_of(const Layout& layout, const Element& element, int step) {
    const auto found = layout.find(element.value_offset);
    require(found != layout.end(), "an element is read that was never put there", step);
    return found->second;
  }

  std::pair<std::byte*, DType> in_dram(const Part& part, const Element& element) {
    const Access& access = access_of(part);
    if (!is_temporary(access)) return {&arguments_[access.value].at(element.value_offset), listed(part).stored.dtype};
    const Cell& cell = cell_of(layouts_[access.value], element, part.step);
    return {&temporaries_[access.value][cell.offset_bytes], cell.dtype};
  }

  std::byte* sram_at(int64_t offset_bytes, int64_t count_bytes, int step) {
    require(offset_bytes >= 0 && offset_bytes + count_bytes <= std::ssize(sram_), "SRAM overflows", step);
    movement_.highest_sram_byte = std::max(movement_.highest_sram_byte, offset_bytes + count_bytes);
    return sram_.data() + offset_bytes;
  }

  std::pair<std::byte*, DType> on_chip(const Part& part, const Element& element) {
    Cell cell{access_of(part).dtype};
    if (part.is_kept) {
      cell = cell_of(kept_layout(part), element, part.step);
    } else {
      int64_t index = 0;
      for (const Axis axis : kSramOrder) {
        if (axis == kDepth) index = index * listed(part).rest_count + element.rest;
        const auto [first, count, step] = part.box[axis];
        index = axis == kLines && part.ring_lines != 0 ? element.at[axis] % part.ring_lines
                                                       : index * count + (element.at[axis] - first) / step;
      }
      cell.offset_bytes = index * size_bytes(cell.dtype);
    }
    return {sram_at(part.offset_bytes + cell.offset_bytes, size_bytes(cell.dtype), part.step), cell.dtype};
  }

  Number from_dram(const Part& part, const Element& element) { return std::apply(read, in_dram(part, element)); }
  Number from_chip(const Part& part, const Element& element) { return std::apply(read, on_chip(part, element)); }
  void put_on_chip(const Part& part, const Element& element, Number number) {
    const auto [place, dtype] = on_chip(part, element);
    write(place, number, dtype);
  }
  void put_in_dram(const Part& part, const Element& element, Number number) {
    const auto [place, dtype] = in_dram(part, element);
    write(place, number, dtype);
  }

  // Calls `visit(part, element, place)` for each of the first tile's elements that has room to wait.
  template <class Visit>
  void for_each_prefetched(const Stage& stage, const Visit& visit) {
    int64_t used_bytes = 0;
    for (const Part& part : stage.tiles.front().loads) {
      if (std::ranges::count(stage.prefetched, part.access) == 0) continue;
      const int64_t width = size_bytes(access_of(part).dtype);
      for_each_element(part, [&](const Element& element) {
        used_bytes += width;
        if (used_bytes > stage.prefetch->size_bytes) return;
        visit(part, element, sram_at(stage.prefetch->offset_bytes + used_bytes - width, width, part.step));
      });
    }
  }

  void prefetch(const Stage& stage) {
    for_each_prefetched(stage, [&](const Part& part, const Element& element, std::byte* place) {
      write(place, from_dram(part, element), access_of(part).dtype);
    });
  }

  void transfer(std::span<const Part> parts) {
    for (const Part& part : parts) {
      const Access& access = access_of(part);
      for_each_element(part, [&](const Element& element) {
        access.is_write ? put_in_dram(part, element, from_chip(part, element))
                        : put_on_chip(part, element, from_dram(part, element));
        movement_.dram_bytes += static_cast<double>(size_bytes(access.dtype));
      });
    }
  }

  // The host's buffers as the engines are to see them. What has no access is as in the arguments: immediates, spare
  // elements of panels, and the sums of weights that only the host's kernels need.
  std::vector<Bytes> spoilt_buffers(int index) const {
    std::vector<Bytes> buffers(arguments_.size() + 1);
    isa::for_each_operand(
        instructions_[workload_.steps[index].instruction], [&](const isa::Operand& operand, isa::Access) {
          if (operand.buffer == isa::kNoBuffer || !buffers[operand.buffer].empty()) return;
          Bytes& buffer = buffers[operand.buffer] =
              operand.buffer < std::ssize(arguments_) ? arguments_[operand.buffer] : Bytes(arena_bytes_);
          buffer.resize(buffer.size() + kSpareBytes);
        });
    for (const OperandElements& each : operands_[index]) {
      for (const Element& element : each.elements) {
        std::fill_n(&buffers[each.operand.buffer][element.operand_offset], size_bytes(each.operand.dtype),
                    each.operand.dtype == DType::kBool ? std::byte{1} : kSpoilt);
      }
    }
    return buffers;
  }

  // With `is_streamed`, what is not kept comes straight from DRAM, and goes there.
  void run_pass(const Pass& pass, bool is_streamed) {
    ++movement_.passes;
    if (pass.starts_sums) buffers_ = spoilt_buffers(pass.step);
    const auto for_operands = [&](bool writes, const auto& visit) {
      for (const Part& part : pass.operands) {
        if (access_of(part).is_write != writes) continue;
        const isa::Operand& operand = listed(part).operand;
        for_each_element(part, [&](const Element& element) {
          visit(part, element, &buffers_[operand.buffer][element.operand_offset], is_streamed && !part.is_kept);
        });
      }
    };
    if (!is_streamed)
      std::fill_n(sram_at(pass.sums_offset_bytes, pass.sums_bytes, pass.step), pass.sums_bytes, kSpoilt);
    for_operands(false, [&](const Part& part, const Element& element, std::byte* place, bool is_in_dram) {
      write(place, is_in_dram ? from_dram(part, element) : from_chip(part, element), listed(part).operand.dtype);
    });
    if (!pass.ends_sums) return;
    std::vector<std::byte*> starts;
    starts.reserve(buffers_.size());
    for (Bytes& buffer : buffers_) starts.push_back(buffer.data());
    Routine& routine = routines_[pass.step];
    if (!routine) routine = prepare(instructions_[workload_.steps[pass.step].instruction]);
    run(routine, starts);
    for_operands(true, [&](const Part& part, const Element& element, std::byte* place, bool is_in_dram) {
      Number number = read(place, listed(part).operand.dtype);
      for (const DType dtype : listed(part).between) number = converted(number, dtype);
      is_in_dram ? put_in_dram(part, element, number) : put_on_chip(part, element, number);
    });
  }

  // In the order that is hardest on the buffers: the next load as early as it may be, and the last store as late.
  void run_tiles(const Stage& stage) {
    transfer(stage.weights);
    transfer(stage.tiles.front().loads);
    if (stage.prefetch) {
      for_each_prefetched(stage, [&](const Part& part, const Element& element, std::byte* place) {
        put_on_chip(part, element, read(place, access_of(part).dtype));
      });
    }
    for (size_t index = 0; index < stage.tiles.size(); ++index) {
      if (index + 1 < stage.tiles.size()) transfer(stage.tiles[index + 1].loads);
      for (const Pass& pass : stage.tiles[index].passes) run_pass(pass, false);
      if (index > 0) transfer(stage.tiles[index - 1].stores);
    }
    transfer(stage.tiles.back().stores);
  }

  // It runs whole. Its tiles name no elements, so their bytes are taken on trust.
  void stream(const Stage& stage) {
    Pass whole = stage.tiles.front().passes.front();
    whole.ends_sums = true;
    for (Part& part : whole.operands) part.is_kept &= is_temporary(access_of(part));
    run_pass(whole, true);
    for (const Tile& tile : stage.tiles) {
      for (const Part& part : tile.loads) movement_.dram_bytes += part.size_bytes;
      for (const Part& part : tile.stores) movement_.dram_bytes += part.size_bytes;
    }
  }

  const Workload& workload_;
  const std::vector<isa::Instruction> instructions_;
  std::span<Bytes> arguments_;
  Bytes sram_;
  std::vector<std::vector<OperandElements>> operands_;  // By step and access.
  std::vector<Layout> layouts_;                         // Of the temporaries, by value.
  std::map<int64_t, Layout> resident_layouts_;          // By their offset in SRAM.
  std::vector<Bytes> temporaries_;                      // In DRAM.
  int64_t arena_bytes_;
  std::vector<Bytes> buffers_;
  std::map<int, Routine> routines_;
  std::map<std::pair<DType, DType>, Routine> conversions_;
  ThreadPool pool_{1};
  Movement movement_;
};

}  // namespace

Movement interpret(const Program& program, const Workload& workload, const TileProgram& tiles,
                   std::span<Bytes> arguments) {
  return Interpreter(program, workload, tiles, arguments).movement();
}

}  // namespace npu::tiles
