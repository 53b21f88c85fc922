#include "device_model/machine/machine.h"

#include <cstring>
#include <numeric>

#include "tests/device_model/workbench.h"

namespace npu::testing {
namespace {

using Words = std::vector<uint64_t>;
using enum CommandKind;
using isa::Access;

uint64_t header(CommandHeader fields) { return std::bit_cast<uint64_t>(fields); }

class MachineTest : public ::testing::Test {
 protected:
  static constexpr size_t kRingWords = 32;

  uint64_t cell(size_t index) const { return address_ + index * sizeof(uint64_t); }
  uint64_t write(int queue, size_t index, uint64_t value, const std::vector<Dependency>& after = {}) {
    return machine_.submit(queue, kWrite, Words{cell(index), 8, value}, after);
  }
  uint64_t copy(int queue, size_t to, size_t from, const std::vector<Dependency>& after = {}) {
    return machine_.submit(queue, kCopy, Words{cell(to), cell(from), 8}, after);
  }
  std::optional<FaultKind> finish(int queue, uint64_t ticket) {
    machine_.queue(queue).wait(ticket);
    const std::optional<Fault> fault = machine_.queue(queue).take_fault(ticket);
    return fault ? std::optional(fault->kind()) : std::nullopt;
  }
  // Gives the device enough to do that the commands submitted next pile up.
  void keep_busy(int queue) { machine_.submit(queue, kCopy, Words{ballast_ + 8, ballast_, 1 << 20}); }

  void expect_fault_then_recovery(uint64_t ticket, FaultKind kind) {
    EXPECT_EQ(finish(0, ticket), kind);
    EXPECT_EQ(finish(0, write(0, 0, ticket)), std::nullopt);
    EXPECT_EQ(cells_[0], ticket);
  }

  // Copies its first argument, of one word, to its second.
  uint64_t load_copy(Argument::Kind source_kind) {
    Program program{{{source_kind, 8}, {Argument::Kind::kWrite, 8}}};
    isa::encode(isa::Copy{{0, DType::kI64}, {1, DType::kI64}}, program.words);
    return machine_.load(std::make_shared<LoadedProgram>(program));
  }

  Words cells_ = Words(2048);
  Machine machine_{{.queue_count = 3, .threads = 2, .ring_words = kRingWords}};
  uint64_t address_ = machine_.memory().import(std::as_writable_bytes(std::span(cells_)), Access::kWrite);
  uint64_t ballast_ = machine_.memory().map(2 << 20);
};

TEST_F(MachineTest, CommandsRunInOrderAsTheRingFillsAndWraps) {
  uint64_t ticket = write(0, 0, 42);
  for (size_t index = 1; index < cells_.size(); ++index) {
    if (index % 256 == 0) keep_busy(0);
    // Barriers make commands start at every position of the ring.
    if (index % 3 == 0) machine_.submit(0, kBarrier, {});
    ticket = copy(0, index, index - 1);
  }
  EXPECT_EQ(finish(0, ticket), std::nullopt);
  EXPECT_EQ(cells_, Words(cells_.size(), 42));
}

TEST_F(MachineTest, ACommandMayFillTheRingButNotExceedIt) {
  Words payload(kRingWords - 1, 7);
  payload[0] = cell(0);
  payload[1] = (kRingWords - 3) * 8;
  keep_busy(0);
  EXPECT_EQ(finish(0, machine_.submit(0, kWrite, payload)), std::nullopt);
  EXPECT_EQ(std::ranges::count(cells_, 7), kRingWords - 3);
  payload.push_back(7);
  EXPECT_THROW(machine_.submit(0, kWrite, payload), std::length_error);
}

TEST_F(MachineTest, DependenciesOrderWorkAcrossQueues) {
  Workbench bench(0);
  Dependency last{0, write(0, 0, 42)};
  for (size_t index = 1; index < cells_.size(); ++index) {
    const auto queue = static_cast<int>(bench.between(0, 2));
    if (index % 32 == 0) keep_busy(queue);
    last = {static_cast<uint64_t>(queue), copy(queue, index, index - 1, {last})};
  }
  EXPECT_EQ(finish(static_cast<int>(last.queue), last.ticket), std::nullopt);
  EXPECT_EQ(cells_, Words(cells_.size(), 42));
}

TEST_F(MachineTest, ADependencyThatCannotBeMetFaultsAndDoesNotHang) {
  const auto kind = FaultKind::kMalformedCommand;
  expect_fault_then_recovery(write(0, 1, 5, {{1, 100}}), kind);
  expect_fault_then_recovery(write(0, 1, 5, {{99, 1}}), kind);
  expect_fault_then_recovery(write(0, 1, 5, {{0, machine_.queue(0).published() + 1}}), kind);
  EXPECT_EQ(cells_[1], 0);
}

TEST_F(MachineTest, MalformedCommandsAreReportedAndTheQueueGoesOn) {
  const uint64_t program = load_copy(Argument::Kind::kRead);
  for (const Words& words :
       {Words{header({.size_words = 0})}, Words{header({.size_words = 9}), 0},
        Words{header({.version = kCommandVersion + 1})}, Words{header({.kind = static_cast<CommandKind>(200)})},
        Words{header({.size_words = 2, .dependency_count = 1}), 0}, Words{header({.size_words = 2}), 0},
        Words{header({.size_words = 3, .kind = kCopy}), cell(0), cell(1)},
        Words{header({.size_words = 4, .kind = kWrite}), cell(0), 9, 0}, Words{header({.kind = kLaunch})},
        Words{header({.size_words = 3, .kind = kLaunch}), program + 1, 0},
        Words{header({.size_words = 4, .kind = kLaunch}), program, 0, cell(0)}}) {
    SCOPED_TRACE(::testing::PrintToString(words));
    expect_fault_then_recovery(machine_.submit_words(0, words), FaultKind::kMalformedCommand);
  }
}

TEST_F(MachineTest, StrayAddressesArePageFaults) {
  const uint64_t program = load_copy(Argument::Kind::kRead);
  uint64_t constant = 1;
  const uint64_t read_only = machine_.memory().import(std::as_writable_bytes(std::span(&constant, 1)), Access::kRead);
  const uint64_t unmapped = machine_.memory().map(64);
  machine_.memory().unmap(unmapped);
  for (const uint64_t stray : {uint64_t{0}, reinterpret_cast<uint64_t>(cells_.data()), UINT64_MAX, unmapped, read_only,
                               cell(cells_.size()) - 7, cell(0) - 8, cell(0) ^ uint64_t{1} << 62}) {
    SCOPED_TRACE(stray);
    const auto kind = FaultKind::kPageFault;
    expect_fault_then_recovery(machine_.submit(0, kWrite, Words{stray, 8, 5}), kind);
    expect_fault_then_recovery(machine_.submit(0, kCopy, Words{stray, cell(0), 8}), kind);
    expect_fault_then_recovery(machine_.submit(0, kLaunch, Words{program, 0, cell(0), stray, 0}), kind);
  }
  expect_fault_then_recovery(machine_.submit(0, kCopy, Words{cell(1), cell(2), UINT64_MAX}), FaultKind::kPageFault);
  EXPECT_EQ(constant, 1);
  EXPECT_EQ(cells_.back(), 0);
}

TEST_F(MachineTest, AMisalignedBufferFaults) {
  const Words launch{load_copy(Argument::Kind::kRead), 0, cell(1) + 4, cell(3), 0};
  expect_fault_then_recovery(machine_.submit(0, kLaunch, launch), FaultKind::kPageFault);
}

TEST_F(MachineTest, AnImmediateIsItsOwnBuffer) {
  const Words launch{load_copy(Argument::Kind::kImmediate), 0, 1234, cell(3), 0};
  EXPECT_EQ(finish(0, machine_.submit(0, kLaunch, launch)), std::nullopt);
  EXPECT_EQ(cells_[3], 1234);
}

TEST_F(MachineTest, AJumpStaysInsideItsProgram) {
  for (const int64_t distance : {-1, 2}) {
    Program program;
    isa::encode(isa::Jump{.distance = distance}, program.words);
    EXPECT_THROW(LoadedProgram{program}, Fault);
  }
}

TEST_F(MachineTest, ALoopThatNeverEndsCanBeCancelled) {
  Program program{{{Argument::Kind::kWrite, 1 << 20}}};
  const isa::Operand all{0, DType::kU8, 0, {1 << 19}, {1}};
  isa::encode(isa::Copy{all, {0, DType::kU8, 1 << 19, {1 << 19}, {1}}}, program.words);
  isa::encode(isa::Jump{.distance = -1}, program.words);
  const Words launch{machine_.load(std::make_shared<LoadedProgram>(program)), 0, ballast_, 0};
  const uint64_t ticket = machine_.submit(0, kLaunch, launch);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  machine_.cancel_queued(0);
  expect_fault_then_recovery(ticket, FaultKind::kCancelled);
}

TEST_F(MachineTest, TheFirstFaultOfAQueueSurvives) {
  const uint64_t before = write(0, 0, 1);
  machine_.submit(0, kWrite, Words{0, 8, 0});
  const uint64_t last = machine_.submit(0, kBarrier, Words{0});
  machine_.queue(0).wait(last);
  EXPECT_EQ(finish(0, before), std::nullopt);
  EXPECT_EQ(finish(1, write(1, 0, 1)), std::nullopt);
  EXPECT_EQ(finish(0, last), FaultKind::kPageFault);
  EXPECT_EQ(finish(0, last), std::nullopt);
}

TEST_F(MachineTest, OverlappingCopiesActAsIfThroughATemporary) {
  Words data(200000);
  std::iota(data.begin(), data.end(), 0);
  const Words expected(data.begin(), data.end() - 1);
  const uint64_t address = machine_.memory().import(std::as_writable_bytes(std::span(data)), Access::kWrite);
  EXPECT_EQ(finish(0, machine_.submit(0, kCopy, Words{address + 8, address, expected.size() * 8})), std::nullopt);
  EXPECT_TRUE(std::equal(expected.begin(), expected.end(), data.begin() + 1));
}

TEST_F(MachineTest, EveryWaiterWakesForItsOwnTicket) {
  std::vector<std::jthread> waiters;
  std::atomic<int> woken = 0;
  for (uint64_t commands = 5; commands <= 20; commands += 5) {
    waiters.emplace_back([&, ticket = 4 * commands, &ring = machine_.queue(0)] {
      ring.wait(ticket);
      if (ring.completed() >= ticket) ++woken;
    });
  }
  for (int count = 0; count < 20; ++count) keep_busy(0);
  waiters.clear();
  EXPECT_EQ(woken, 4);
}

TEST(AddressSpaceDeathTest, TheHostCannotDereferenceADeviceAddress) {
  ::testing::FLAGS_gtest_death_test_style = "threadsafe";
  AddressSpace memory;
  const uint64_t address = memory.map(64);
  ASSERT_NE(address, 0);
  EXPECT_DEATH(std::exit(*std::bit_cast<volatile int*>(address) * 0), "");
}

TEST(AddressSpace, LiveRegionsKeepTheirContentsAsOthersComeAndGo) {
  Workbench bench(0);
  AddressSpace memory;
  std::vector<std::pair<uint64_t, int64_t>> live;
  // A region's ends are where an overlap or a page given back too eagerly would show.
  const auto ends_of = [&](uint64_t address, int64_t size) {
    std::byte* start = memory.translate(address, size, Access::kWrite);
    return std::array{start, start + size - 8};
  };
  for (int step = 0; step < 600; ++step) {
    if (live.size() < 12 && !bench.one_in(3)) {
      const int64_t size = bench.between(16, bench.pick({100, 100, 70000, 70000, 5 << 20, 80 << 20}));
      const uint64_t address = live.emplace_back(memory.map(size), size).first;
      for (std::byte* end : ends_of(address, size)) std::memcpy(end, &address, 8);
    } else if (!live.empty()) {
      const auto victim = live.begin() + bench.between(0, std::ssize(live) - 1);
      memory.unmap(victim->first);
      live.erase(victim);
    }
    for (const auto& [address, size] : live) {
      for (const std::byte* end : ends_of(address, size)) ASSERT_EQ(std::memcmp(end, &address, 8), 0) << step;
    }
  }
}

TEST(AddressSpace, RefusesImpossibleSizes) {
  AddressSpace memory;
  for (const int64_t size : {int64_t{0}, int64_t{-1}, AddressSpace::kMaxRegionBytes + 1})
    EXPECT_EQ(memory.map(size), 0);
}

}  // namespace
}  // namespace npu::testing
