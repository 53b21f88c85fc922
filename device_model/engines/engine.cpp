#include "device_model/engines/engine.h"

namespace npu {

Routine prepare(const isa::Instruction& instruction) {
  return std::visit([](const auto& kind) { return prepare_routine(kind); }, instruction);
}

}  // namespace npu
