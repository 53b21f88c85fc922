#include "device_model/timing/unrolling.h"

#include <stdexcept>

namespace npu::timing {

std::vector<int> unrolled(std::span<const isa::Instruction> program) {
  std::vector<int> order;
  std::vector<size_t> first_runs;  // By instruction, its place in `order`.
  for (int place = 0; place < std::ssize(program); ++place) {
    first_runs.push_back(order.size());
    order.push_back(place);
    const auto* jump = std::get_if<isa::Jump>(&program[place]);
    if (jump == nullptr || jump->distance > 0 || -jump->distance > place || jump->trips < 2) continue;
    const std::vector<int> pass(order.begin() + static_cast<int64_t>(first_runs[place + jump->distance]), order.end());
    if (jump->trips > kMaxUnrolledInstructions ||
        order.size() + (jump->trips - 1) * pass.size() > kMaxUnrolledInstructions) {
      throw std::invalid_argument("the program's loops run over " + std::to_string(kMaxUnrolledInstructions) +
                                  " instructions, which is too many to model");
    }
    for (int64_t trip = 1; trip < jump->trips; ++trip) order.insert(order.end(), pass.begin(), pass.end());
  }
  return order;
}

}  // namespace npu::timing
