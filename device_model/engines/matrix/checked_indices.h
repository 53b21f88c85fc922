#pragma once

#include <string>
#include <vector>

#include "device_model/engines/routine.h"
#include "device_model/isa/fault.h"

namespace npu {

// A copy of a list of i64, which no later write can change. Throws Fault unless each is from 0 to `limit` - 1.
inline std::vector<int64_t> checked_indices(const EngineContext& context, const isa::Operand& list, int64_t limit) {
  std::vector<int64_t> indices(list.sizes[0]);
  for (int64_t place = 0; place < list.sizes[0]; ++place) {
    const int64_t index = indices[place] = context.start<int64_t>(list)[place * list.strides[0]];
    if (index >= 0 && index < limit) continue;
    throw Fault(FaultKind::kIndexOutOfRange,
                "index " + std::to_string(index) + " is out of range for a dimension of size " + std::to_string(limit));
  }
  return indices;
}

}  // namespace npu
