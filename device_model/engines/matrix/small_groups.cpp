#include "device_model/engines/matrix/small_groups.h"

#include <utility>

namespace npu {

bool join_groups(std::vector<isa::Operand>& operands) {
  for (isa::Operand& operand : operands) {
    if (operand.strides[0] != operand.sizes[2] * operand.strides[2]) return false;
    operand.sizes[2] *= std::exchange(operand.sizes[0], 1);
    operand.strides[0] = 0;
  }
  return true;
}

}  // namespace npu
