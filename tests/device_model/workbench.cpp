#include "tests/device_model/workbench.h"

#include <hwy/targets.h>

#include <cstring>
#include <numeric>

#include "device_model/isa/disassembler.h"
#include "device_model/machine/loaded_program.h"

namespace npu::testing {
namespace {

constexpr int64_t kGuardElements = 70;  // More than the widest tile.

ThreadPool& pool_of(int threads) {
  static std::array pools{ThreadPool(1), ThreadPool(2), ThreadPool(3)};
  return pools[threads - 1];
}

uint64_t element_at(const std::vector<std::byte>& buffer, DType dtype, int64_t offset) {
  uint64_t bits = 0;
  std::memcpy(&bits, &buffer[offset * size_bytes(dtype)], size_bytes(dtype));
  return bits;
}

Elements gather(const std::vector<std::byte>& buffer, const Operand& operand) {
  Elements elements;
  for (const int64_t offset : offsets_of(operand)) elements.push_back(element_at(buffer, operand.dtype, offset));
  return elements;
}

void scatter(std::vector<std::byte>& buffer, const Operand& operand, const Elements& elements) {
  const int64_t bytes = size_bytes(operand.dtype);
  size_t next = 0;
  for (const int64_t offset : offsets_of(operand)) std::memcpy(&buffer[offset * bytes], &elements.at(next++), bytes);
}

}  // namespace

void for_each_target(const std::function<void()>& body) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    body();
  }
  hwy::SetSupportedTargetsForTest(0);
}

std::optional<FaultKind> fault_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Fault& fault) {
    return fault.kind();
  }
  return std::nullopt;
}

Dims offsets_of(const Operand& operand) {
  Dims offsets{operand.offset};
  for (int64_t axis = 0; axis < operand.rank(); ++axis) {
    Dims finer;
    finer.reserve(offsets.size() * operand.sizes[axis]);
    for (const int64_t start : offsets) {
      for (int64_t index = 0; index < operand.sizes[axis]; ++index)
        finer.push_back(start + index * operand.strides[axis]);
    }
    offsets = std::move(finer);
  }
  return offsets;
}

Dims joined(Dims first, const Dims& second) {
  for (const int64_t dim : second) first.push_back(dim);
  return first;
}

Workbench::Workbench(uint64_t seed) : trace_(__FILE__, __LINE__, "seed " + std::to_string(seed)), random_(seed) {}

Dims Workbench::random_sizes(int64_t rank, int64_t most_elements) {
  Dims sizes(rank);
  for (int64_t& size : sizes) {
    size = between(1, std::min(most_elements, pick<int64_t>({1, 4, 9, 40, 150, most_elements})));
    most_elements /= size;
  }
  std::ranges::shuffle(sizes, random_);
  return sizes;
}

uint64_t Workbench::random_element(DType dtype) {
  const bool is_special = has_special_values_ && one_in(12);
  if (dtype == DType::kBool) return between(0, 1);
  if (!is_float(dtype)) {
    return to_immediate(is_special ? pick<int64_t>({INT64_MIN, INT64_MAX, -1, 0, 64, static_cast<int64_t>(random_())})
                                   : between(-70, 70),
                        dtype);
  }
  if (has_many_zeros_ && one_in(2)) return to_immediate(pick<double>({0.0, -0.0}), dtype);
  return to_immediate(is_special ? pick<double>({NAN, INFINITY, -INFINITY, 0.0, -0.0, 1e-40, -3e38, 1, -2.5, 0.5})
                                 : static_cast<double>(static_cast<int64_t>(random_())) * 0x1p-62,
                      dtype);
}

Operand Workbench::add_operand(DType dtype, const Dims& sizes, const Layout& layout, bool is_output) {
  Operand operand{std::ssize(initial_), dtype, between(0, 9) + (is_output ? kGuardElements : 0), sizes, sizes};
  const int64_t free_axes = std::max<int64_t>(0, operand.rank() - layout.dense_axes);
  Dims order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  const bool is_plain = one_in(3);
  if (!is_plain && one_in(2)) std::shuffle(order.begin(), order.begin() + free_axes, random_);
  const bool is_joined = has_joined_groups_ && operand.rank() == 3 && free_axes >= 2;
  if (is_joined) order = {1, 0, 2};
  int64_t stride = 1;
  for (int64_t place = operand.rank(); place-- > 0;) {
    const int64_t axis = order[place];
    const bool may_vary = !is_plain && place < (is_joined ? 1 : free_axes);
    if (may_vary && one_in(3)) stride += between(1, std::min<int64_t>(stride + 1, 5));
    const bool repeats = std::ranges::count(layout.repeated_axes, axis) > 0 || (may_vary && !is_output && one_in(6));
    operand.strides[axis] = repeats ? 0 : stride;
    if (!repeats) stride *= sizes[axis];
    if (sizes[axis] == 1 && one_in(2)) operand.strides[axis] = between(0, 99);
  }
  const int64_t bytes = size_bytes(dtype);
  std::vector<std::byte> buffer(operand.end_bytes() + (is_output ? kGuardElements * bytes : 0));
  for (size_t at = 0; at < buffer.size(); at += bytes) {
    const uint64_t element = random_element(dtype);
    std::memcpy(&buffer[at], &element, bytes);
  }
  dtypes_.push_back(dtype);
  initial_.push_back(buffer);
  expected_.push_back(buffer);
  return operand;
}

Operand Workbench::input(DType dtype, const Dims& sizes, const Layout& layout) {
  return add_operand(dtype, sizes, layout, false);
}

Operand Workbench::output(DType dtype, const Dims& sizes, const Layout& layout) {
  return add_operand(dtype, sizes, layout, true);
}

Elements Workbench::read(const Operand& operand) const { return gather(initial_[operand.buffer], operand); }

std::vector<float> Workbench::read_floats(const Operand& operand) const {
  std::vector<float> values;
  for (const uint64_t bits : read(operand)) values.push_back(from_immediate<float>(bits, operand.dtype));
  return values;
}

void Workbench::write(const Operand& operand, const Elements& elements) {
  scatter(initial_[operand.buffer], operand, elements);
  expect(operand, elements);
}

void Workbench::write_floats(const Operand& operand, const std::vector<float>& values) {
  Elements elements;
  for (const float value : values) elements.push_back(to_immediate(value, operand.dtype));
  write(operand, elements);
}

void Workbench::expect(const Operand& operand, const Elements& elements) {
  scatter(expected_[operand.buffer], operand, elements);
}

Workbench::Memory Workbench::run(const isa::Instruction& instruction, int threads) const {
  Memory memory = initial_;
  AddressSpace space;
  Program program;
  std::vector<uint64_t> words;
  for (std::vector<std::byte>& buffer : memory) {
    program.arguments.push_back({Argument::Kind::kWrite, std::ssize(buffer)});
    words.push_back(space.import(buffer, isa::Access::kWrite));
  }
  words.push_back(0);
  isa::encode(instruction, program.words);
  LoadedProgram(program).run(words, space, pool_of(threads), {});
  return memory;
}

Elements Workbench::result(const isa::Instruction& instruction, const Operand& operand, int threads) const {
  return gather(run(instruction, threads)[operand.buffer], operand);
}

std::string Workbench::difference(const Memory& actual, const Memory& expected, double tolerance) const {
  for (size_t buffer = 0; buffer < actual.size(); ++buffer) {
    if (std::memcmp(actual[buffer].data(), expected[buffer].data(), actual[buffer].size()) == 0) continue;
    const DType dtype = dtypes_[buffer];
    for (int64_t offset = 0; offset * size_bytes(dtype) < std::ssize(actual[buffer]); ++offset) {
      const uint64_t got = element_at(actual[buffer], dtype, offset);
      const uint64_t wanted = element_at(expected[buffer], dtype, offset);
      if (got == wanted) continue;
      const auto a = from_immediate<double>(got, dtype);
      const auto b = from_immediate<double>(wanted, dtype);
      if ((std::isnan(a) && std::isnan(b)) || std::fabs(a - b) < tolerance) continue;
      return (::testing::Message() << 'b' << buffer << '+' << offset << " holds " << a << ", not " << b).GetString();
    }
  }
  return "";
}

void Workbench::check(const isa::Instruction& instruction, double tolerance) const {
  SCOPED_TRACE(isa::disassemble(instruction));
  const Memory first = run(instruction, 1);
  ASSERT_EQ(difference(first, expected_, tolerance), "");
  ASSERT_EQ(difference(run(instruction, 3), first, 0), "") << "on 3 threads";
  for_each_target([&] { ASSERT_EQ(difference(run(instruction, 2), first, 0), "") << "on 2 threads"; });
}

}  // namespace npu::testing
