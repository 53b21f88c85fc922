#include "device_model/engines/engine.h"

namespace npu {

// The program that holds a jump takes it.
Routine prepare_routine(const isa::Jump& /*instruction*/) {
  return [](const EngineContext&) {};
}

Routine prepare(const isa::Instruction& instruction) {
  return std::visit([](const auto& kind) { return prepare_routine(kind); }, instruction);
}

}  // namespace npu
