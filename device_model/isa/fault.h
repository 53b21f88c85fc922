#pragma once

#include <stdexcept>
#include <string>

#include "device_model/isa/faults.gen.h"

namespace npu {

// Something the device refused or failed to do. The command stops; the device stays usable unless it is lost.
class Fault : public std::runtime_error {
 public:
  Fault(FaultKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  FaultKind kind() const { return kind_; }

 private:
  FaultKind kind_;
};

}  // namespace npu
