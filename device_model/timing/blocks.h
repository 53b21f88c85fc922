// Which elements of each operand a tile of an instruction needs.
#pragma once

#include "device_model/timing/instruction_work.h"

namespace npu::timing {

// An axis of an operand, or a factor of one. The position along a loop is a number whose digits are the positions along
// that loop's dimensions. Under a window, the rows number pixels, and a weight's depth numbers taps and then channels.
struct Dimension {
  int64_t size;
  int64_t stride;
  std::optional<Axis> loop;  // With none, a tile takes all of it.
};

struct Block {
  std::vector<Dimension> dimensions;
  Axes axes = 0;               // The loops along which the operand changes.
  int64_t point_elements = 1;  // For one position along each of those.
  bool is_image = false;       // Its lines and rows are those of the window's input.
};

struct Blocks {
  Nest nest;
  std::vector<Block> uses;
};

// Empty unless every tile of the instruction needs a box of each operand.
std::optional<Blocks> blocks_of(const isa::Instruction& instruction, const InstructionWork& work);

// The elements that lie side by side, in the operand's best order.
int64_t run_elements(const isa::Operand& operand);

}  // namespace npu::timing
