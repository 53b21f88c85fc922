#pragma once

#include <stdexcept>
#include <string>

namespace npu {

enum class FaultKind { kMalformedCommand, kMalformedProgram, kPageFault, kIndexOutOfRange, kEngineFault };

// Something the device refused to do. The command that caused it stops; the device stays usable.
class Fault : public std::runtime_error {
 public:
  Fault(FaultKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  FaultKind kind() const { return kind_; }

 private:
  FaultKind kind_;
};

}  // namespace npu
