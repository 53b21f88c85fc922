// Runs one instruction on seeded random operands, and compares all of memory with what a reference expects.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <random>

#include "device_model/isa/codec.h"
#include "device_model/isa/fault.h"

namespace npu::testing {

using enum DType;
using enum VectorOp;
using isa::Operand;
// The elements of an operand in row-major order, each held as an immediate is.
using Elements = std::vector<uint64_t>;

inline uint64_t bits_of(float value) { return std::bit_cast<uint32_t>(value); }
inline float float_of(uint64_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits)); }

// Calls `body` with each SIMD target of the host in force, the best first.
void for_each_target(const std::function<void()>& body);

// The kind of the Fault that `action` throws, if it throws one.
std::optional<FaultKind> fault_of(const std::function<void()>& action);

struct Layout {
  int dense_axes = 0;  // This many last axes are contiguous. The others may be padded, permuted or broadcast.
  Dims repeated_axes;  // These have stride 0.
};
inline const Layout kContiguous{.dense_axes = isa::kMaxRank};

class Workbench {
 public:
  explicit Workbench(uint64_t seed);

  int64_t between(int64_t least, int64_t most) { return least + static_cast<int64_t>(random_() % (most - least + 1)); }
  bool one_in(int64_t cases) { return between(1, cases) == 1; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }
  Dims random_sizes(int64_t rank, int64_t most_elements);
  uint64_t random_element(DType dtype);
  // From now on, some random elements are NaN, infinite, zero of either sign, subnormal or extreme.
  void use_special_values() { has_special_values_ = true; }
  // From now on, about half of the random floats are zero, of either sign.
  void use_many_zeros() { has_many_zeros_ = true; }
  // From now on, an operand of [groups, rows, columns] has its groups side by side in each row, as an image does.
  void use_joined_groups() { has_joined_groups_ = true; }

  // Each has a buffer of its own, full of random elements. An input ends where its buffer does, so that a sanitizer
  // sees a read past it. An output has guard elements on both sides.
  Operand input(DType dtype, const Dims& sizes, const Layout& layout = {});
  Operand output(DType dtype, const Dims& sizes, const Layout& layout = {});

  Elements read(const Operand& operand) const;
  std::vector<float> read_floats(const Operand& operand) const;
  void write(const Operand& operand, const Elements& elements);
  void write_floats(const Operand& operand, const std::vector<float>& values);
  void expect(const Operand& operand, const Elements& elements);

  // Requires memory to end up as expected, and to be the same on every SIMD target and on 1, 2 and 3 threads.
  // Only NaN payloads may differ, and floats may be `tolerance` from what is expected.
  void check(const isa::Instruction& instruction, double tolerance = 0) const;
  // What `operand` holds after one run on the target in force.
  Elements result(const isa::Instruction& instruction, const Operand& operand, int threads = 1) const;

 private:
  using Memory = std::vector<std::vector<std::byte>>;

  Operand add_operand(DType dtype, const Dims& sizes, const Layout& layout, bool is_output);
  Memory run(const isa::Instruction& instruction, int threads) const;
  std::string difference(const Memory& actual, const Memory& expected, double tolerance) const;

  ::testing::ScopedTrace trace_;
  std::mt19937_64 random_;
  bool has_special_values_ = false;
  bool has_many_zeros_ = false;
  bool has_joined_groups_ = false;
  std::vector<DType> dtypes_;
  Memory initial_;
  Memory expected_;
};

// The offset of each element in row-major order.
Dims offsets_of(const Operand& operand);
Dims joined(Dims first, const Dims& second);

}  // namespace npu::testing
