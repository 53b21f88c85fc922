#include "device_model/tiles/elements.h"

#include <unordered_map>
#include <unordered_set>

#include "device_model/timing/blocks.h"

namespace npu::tiles {
namespace {

using namespace timing;

int64_t byte_offset(const isa::Operand& operand, int64_t index) {
  return (operand.offset + offset_of(index, operand.sizes, operand.strides)) * size_bytes(operand.dtype);
}

std::vector<Element> distinct_elements(const isa::Operand& operand) {
  std::vector<Element> elements;
  std::unordered_set<int64_t> seen;
  for (int64_t index = 0; index < element_count(operand.sizes); ++index) {
    const int64_t offset = byte_offset(operand, index);
    if (seen.insert(offset).second) elements.push_back({{}, std::ssize(elements), offset, offset});
  }
  return elements;
}

std::vector<Element> boxed_elements(const isa::Operand& operand, const Block& block, const Step& step) {
  const Nest& nest = *step.nest;
  int64_t count = 1;
  for (const Dimension& dimension : block.dimensions) count *= dimension.size;
  std::vector<Element> elements;
  for (int64_t index = 0; index < count; ++index) {
    Element element;
    int64_t offset = operand.offset;
    int64_t below = count;
    for (const auto& [size, stride, loop] : block.dimensions) {
      const int64_t digit = index / (below /= size) % size;
      int64_t& position = loop ? element.at[*loop] : element.rest;
      position = position * size + digit;
      offset += digit * stride;
    }
    if (nest.slide && !block.is_image) {
      element.at[kLines] = element.at[kRows] / nest.sizes[kRows];
      element.at[kRows] %= nest.sizes[kRows];
      const int64_t tap = element.at[kDepth] / nest.sizes[kDepth];
      element.at[kDepth] %= nest.sizes[kDepth];
      element.rest += tap;
    }
    element.operand_offset = element.value_offset = offset * size_bytes(operand.dtype);
    // Panels have spare elements.
    if (element.at[kColumns] < nest.sizes[kColumns] && element.rest < block.point_elements) elements.push_back(element);
  }
  return elements;
}

// The offset in its result of each element of a rearranging instruction's source.
std::vector<std::pair<int64_t, int64_t>> moves_of(const isa::Instruction& instruction, const isa::Operand& source,
                                                  const isa::Operand& out) {
  std::vector<std::pair<int64_t, int64_t>> moves;
  for (int64_t index = 0; index < element_count(source.sizes); ++index) {
    int64_t place = index;
    if (std::holds_alternative<isa::Pack>(instruction)) {
      const int64_t width = source.sizes.back();
      const int64_t depth = source.sizes[source.rank() - 2];
      const int64_t panel = index / width / depth * out.sizes[out.rank() - 3] + index % width / isa::kPanelColumns;
      place = (panel * out.sizes[out.rank() - 2] + index / width % depth) * isa::kPanelColumns +
              index % width % isa::kPanelColumns;
    }
    moves.emplace_back(byte_offset(source, index), byte_offset(out, place));
  }
  return moves;
}

void follow_fold(const isa::Instruction& instruction, bool is_write, OperandElements& listed) {
  const std::vector<Use> uses = work_of(instruction, false).uses;
  std::unordered_map<int64_t, int64_t> onward;
  for (const auto& [from, to] : moves_of(instruction, *uses[0].operand, *uses[1].operand)) {
    onward[is_write ? from : to] = is_write ? to : from;
  }
  std::erase_if(listed.elements, [&](const Element& element) { return !onward.contains(element.value_offset); });
  for (Element& element : listed.elements) element.value_offset = onward[element.value_offset];
  listed.stored = *uses[is_write ? 1 : 0].operand;
  if (is_write) listed.between.push_back(listed.stored.dtype);
}

}  // namespace

std::vector<OperandElements> list_elements(std::span<const isa::Instruction> instructions, const Step& step,
                                           bool has_boxes) {
  const InstructionWork work = work_of(instructions[step.instruction], false);
  const std::optional<Blocks> blocks = has_boxes ? blocks_of(instructions[step.instruction], work) : std::nullopt;
  std::vector<OperandElements> all;
  for (const Access& access : step.accesses) {
    const isa::Operand& operand = *work.uses[access.use].operand;
    OperandElements& listed = all.emplace_back(OperandElements{operand, operand});
    listed.elements = blocks ? boxed_elements(operand, blocks->uses[access.use], step) : distinct_elements(operand);
    listed.rest_count = blocks ? blocks->uses[access.use].point_elements : std::ssize(listed.elements);
    for (const int folded : access.folded) follow_fold(instructions[folded], access.is_write, listed);
  }
  return all;
}

}  // namespace npu::tiles
