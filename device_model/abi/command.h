// The commands that a queue carries: a header word, a (queue, ticket) pair for each dependency, then the payload.
// Their kinds and layouts are generated from bus.toml.
#pragma once

#include <cstdint>
#include <optional>

#include "device_model/abi/bus.gen.h"
#include "device_model/isa/fault.h"

namespace npu {

inline constexpr uint8_t kCommandVersion = bus::kResetVersion;
static_assert(sizeof(TileCommand) == bus::kResetTileWords * sizeof(uint64_t));

inline void require_of_command(bool holds, const char* problem) {
  if (!holds) throw Fault(FaultKind::kMalformedCommand, std::string("malformed command: ") + problem);
}

// All the prefixes of one command.
struct Prefixes {
  std::optional<FaultKind> failure;
  uint64_t index_log = 0;
  bool is_kept = false;
};

// The command starts once `queue` has completed `ticket`, which must have been published before it.
struct Dependency {
  uint64_t queue;
  uint64_t ticket;
};

}  // namespace npu
