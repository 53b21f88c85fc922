// rtl_sequences LIBRARY FIRST_SEED COUNT: gives the same random sequences to the C++ machine and to the RTL, and
// compares their memory, SRAM and registers. It prints what it covered, or else the first difference.
//
// The two queues work on their own halves of the memory. A command that goes further is ordered by dependencies.
#include <cstring>
#include <iostream>
#include <utility>

#include "device_model/machine/bus_machine.h"
#include "device_model/rtl/rtl_device.h"
#include "tests/rtl/random_commands.h"

namespace npu::rtl {
namespace {

using namespace bus;
using Words = std::vector<uint64_t>;

constexpr int kMostWaitCycles = 200'000;

void expect(bool holds, const std::string& difference) {
  if (!holds) throw std::runtime_error(difference);
}

uint32_t of_queue(int queue, uint32_t offset) { return kQueuesAt + queue * kQueuePitch + offset; }

Words encoded(const RandomCommand& command, std::span<const Dependency> dependencies = {}) {
  const CommandHeader header{.size_words = static_cast<uint32_t>(1 + 2 * dependencies.size() + command.payload.size()),
                             .kind = command.kind,
                             .dependency_count = static_cast<uint16_t>(dependencies.size())};
  Words words{std::bit_cast<uint64_t>(header)};
  for (const auto [queue, ticket] : dependencies) words.insert(words.end(), {queue, ticket});
  words.insert(words.end(), command.payload.begin(), command.payload.end());
  return words;
}

struct Devices {
  explicit Devices(const std::string& library) : rtl(library, {kBase, rtl_memory}, {}) {}

  std::vector<std::byte> model_memory = std::vector<std::byte>(kMemoryBytes);
  std::vector<std::byte> rtl_memory = model_memory;
  BusMachine model{{kBase, model_memory}};
  RtlDevice rtl;
};

// The model runs a command only when it must, so it is never ahead of the RTL.
class Sequence {
 public:
  Sequence(Devices& devices, uint32_t seed, Counts& counts)
      : devices_(devices), model_(devices.model), rtl_(devices.rtl), random_(seed, counts), counts_(counts) {
    timing_ = {static_cast<int>(random_.between(1, 2)),
               static_cast<int>(random_.between(1, random_.one_in(4) ? 60 : 4)),
               static_cast<int>(random_.one_in(4) ? 0 : random_.between(1, 50)), seed};
    counts_["sequences with stalls"] += timing_.stall_percent > 0 ? 1 : 0;
    for (uint32_t offset = 0; offset < kMemoryBytes; offset += 8) put(kBase + offset, random_.word());
    write(kRegControl, kControlReset);
    start();
    for (uint32_t count = random_.between(8, 32); count > 0; --count) step();
    rtl_.set_timing({});
    move_sram(false);
    settle();
  }

 private:
  struct Queue {
    uint32_t capacity = 0;
    uint32_t written = 0;
    uint32_t rung = 0;
    uint32_t awaited = 0;  // Of the other queue, by this one's next command.
  };

  void write(uint32_t offset, uint32_t value) {
    model_.write(offset, value);
    rtl_.write(offset, value);
  }

  template <class Value>
  void put(uint32_t address, Value value) {
    std::memcpy(&devices_.model_memory[address - kBase], &value, sizeof value);
    std::memcpy(&devices_.rtl_memory[address - kBase], &value, sizeof value);
  }

  void open_window(uint32_t index, uint32_t base, uint32_t size_bytes, uint32_t writable) {
    write(kWindowsAt + index * kWindowPitch + kWindowBase, base);
    write(kWindowsAt + index * kWindowPitch + kWindowSize, size_bytes);
    write(kWindowsAt + index * kWindowPitch + kWindowWritable, writable);
  }

  void start() {
    for (int queue = 0; queue < 2; ++queue) {
      const uint32_t log2 = random_.between(5, 7);
      queues_[queue] = {1U << log2};
      write(of_queue(queue, kQueueRing), kBase + queue * kRingPitch + random_.between(0, 7));
      write(of_queue(queue, kQueueRingLog2), log2);
    }
    const uint32_t first = random_.between(0, 3);
    open_window(first, kData, 2 * kHalfBytes, 1);
    open_window((first + 1) % 4, kConstants, kConstantBytes, 2);
    open_window((first + 2) % 4, kSramCopy, 2 * kZoneBytes, 1);
    open_window((first + 3) % 4, kBase, random_.one_in(2) ? 0 : UINT32_MAX, 1);  // Both are closed.
    write(kRegControl, kControlEnable);
    for (uint32_t offset = 0; offset < 256; offset += 4) {
      put(kSramCopy + offset / 128 * kZoneBytes + kFiguresInZone + offset % 128, random_.figure());
    }
    move_sram(true);
    rtl_.set_timing({});
    settle();
    rtl_.set_timing(timing_);
  }

  void move_sram(bool is_load) {
    const uint32_t first = random_.sram_start();
    const auto before_end = static_cast<uint16_t>(std::min(2 * kZoneBytes, kResetSramBytes - first));
    const auto rest = static_cast<uint16_t>(2 * kZoneBytes - before_end);
    for (const Transfer& piece : {Transfer{kSramCopy, static_cast<uint16_t>(first), before_end, 1, 1},
                                  Transfer{kSramCopy + before_end, 0, rest, 1, 1}}) {
      TileCommand tile;
      (is_load ? tile.loads[0] : tile.store) = piece;
      const auto words = std::bit_cast<std::array<uint64_t, kResetTileWords>>(tile);
      submit(0, {CommandKind::kTile, {words.begin(), words.begin() + 6}, true});
    }
  }

  void ring_doorbells() {
    for (int queue = 0; queue < 2; ++queue) {
      Queue& own = queues_[queue];
      if (std::exchange(own.rung, own.written) != own.written) write(of_queue(queue, kQueueDoorbell), own.written);
    }
  }

  void wait_for_rtl(int queue, uint32_t ticket) {
    for (int cycles = 0; rtl_.read(of_queue(queue, kQueueCompleted)) < ticket; ++cycles) {
      expect(cycles < kMostWaitCycles, "the RTL hangs");
      rtl_.tick();
    }
  }

  void advance_model(int queue, uint32_t ticket) {
    expect(ticket <= queues_[queue].rung, "the RTL completes what was never published");
    while (model_.read(of_queue(queue, kQueueCompleted)) < ticket) model_.run_next(queue);
  }

  void append(int queue, const Words& words) {
    Queue& own = queues_[queue];
    if (queues_[1 - queue].rung != queues_[1 - queue].written) ring_doorbells();
    const uint32_t end = own.written + words.size();
    if (end > own.capacity) {
      if (end - own.capacity > own.rung) ring_doorbells();
      counts_["waits for room"] += rtl_.read(of_queue(queue, kQueueCompleted)) < end - own.capacity ? 1 : 0;
      wait_for_rtl(queue, end - own.capacity);
      advance_model(queue, end - own.capacity);
    }
    counts_["commands that wrap"] += own.written / own.capacity != (end - 1) / own.capacity ? 1 : 0;
    ++counts_["commands"];
    for (const uint64_t word : words) put(kBase + queue * kRingPitch + 8 * (own.written++ % own.capacity), word);
  }

  void submit(int queue, const RandomCommand& command) {
    Queue& own = queues_[queue];
    Queue& other = queues_[1 - queue];
    std::vector<Dependency> dependencies;
    if (random_.one_in(8)) dependencies.push_back({random_.word(), 0});
    if (dependencies.empty() && random_.one_in(8)) dependencies.push_back({uint64_t(queue), own.written});
    const uint32_t awaited = command.is_shared ? other.written : own.awaited;
    if (awaited != 0) dependencies.push_back({uint64_t(1 - queue), awaited});
    counts_["unmet dependencies"] += rtl_.read(of_queue(1 - queue, kQueueCompleted)) < awaited ? 1 : 0;
    append(queue, encoded(command, dependencies));
    own.awaited = 0;
    if (command.is_shared) other.awaited = own.written;
  }

  // It does nothing, and need not wait for its dependencies.
  void submit_bad_header(int queue) {
    const std::array<Dependency, 4> impossible{{{2, 1},
                                                {uint64_t(1 - queue) | uint64_t{1} << 32, 1},
                                                {uint64_t(1 - queue), uint64_t{1} << random_.between(20, 63)},
                                                {uint64_t(queue), queues_[queue].written + 1}}};
    const uint32_t way = random_.between(0, 7);
    Words words = encoded(random_.next(queue), std::span(impossible).subspan(way % 4, way < 4 ? 1 : 0));
    auto header = std::bit_cast<CommandHeader>(words[0]);
    if (way == 4) header.version = kCommandVersion - 1;
    if (way == 5) header.version = random_.between(kCommandVersion + 1, 255);
    if (way == 6) header.dependency_count = (header.size_words + 1) / 2 + (random_.one_in(4) ? 0x8000 : 0);
    if (way == 7) header.size_words = random_.one_in(2) ? 0 : header.size_words + (1U << random_.between(0, 31));
    words[0] = std::bit_cast<uint64_t>(header);
    ++counts_[way < 4 ? "impossible dependencies" : way < 6 ? "other versions" : "impossible sizes"];
    append(queue, words);
    if (way == 7) settle();  // It takes with it whatever has been published by then.
  }

  void compare() {
    for (const uint32_t first : {0U, kQueuesAt, kWindowsAt}) {
      for (uint32_t offset = first; offset < first + 0x44; offset += 4) {
        const uint32_t ours = rtl_.read(offset);
        if (offset == kRegBusyCycles || offset == kRegStatus || ours == model_.read(offset)) continue;
        expect(false, "register " + std::to_string(offset) + " is " + std::to_string(ours) + " in the RTL, and " +
                          std::to_string(model_.read(offset)) + " in the model");
      }
    }
    expect(rtl_.interrupts() == model_.interrupts(), "the interrupt lines differ");
    if (devices_.rtl_memory == devices_.model_memory) return;
    const auto place = std::ranges::mismatch(devices_.rtl_memory, devices_.model_memory).in1;
    expect(false, "memory differs at byte " + std::to_string(place - devices_.rtl_memory.begin()));
  }

  void settle() {
    ring_doorbells();
    for (int queue = 0; queue < 2; ++queue) {
      wait_for_rtl(queue, queues_[queue].written);
      advance_model(queue, queues_[queue].written);
    }
    compare();
    expect(rtl_.read(kRegStatus) == 0, "the RTL is busy with no command");
    for (int queue = 0; queue < 2; ++queue) {
      const uint32_t fault = model_.read(of_queue(queue, kQueueFault));
      if (fault == 0 || random_.one_in(4)) continue;
      ++counts_["records of fault " + std::to_string(fault - 1)];
      write(of_queue(queue, kQueueFault), random_.word());
    }
    write(kRegIrqStatus, random_.word());
    write(kRegIrqEnable, random_.word());
    write(kRegWatchdog, random_.one_in(3) ? random_.between(1, 12) : 0);
  }

  void fill_ring(int queue) {
    settle();
    write(kRegControl, 0);
    Queue& own = queues_[queue];
    const uint32_t end = own.written + own.capacity;
    while (own.written < end) {
      const Words words = encoded(random_.next(queue));
      append(queue, words.size() <= end - own.written ? words : encoded({}));
    }
    ring_doorbells();
    write(of_queue(queue, kQueueDoorbell), random_.one_in(2) ? end + 1 : end - 1);
    for (int cycle = 0; cycle < 20; ++cycle) rtl_.tick();
    compare();
    expect((model_.read(kRegIrqStatus) & kIrqRefused) != 0, "a full ring takes more");
    write(kRegControl, kControlEnable);
    ++counts_["full rings"];
    settle();
  }

  void wait_for_each_other() {
    settle();
    write(kRegControl, 0);
    const std::array<Dependency, 2> ends{{{0, queues_[0].written + 3}, {1, queues_[1].written + 3}}};
    for (int queue = 0; queue < 2; ++queue) append(queue, encoded({}, std::span(ends).subspan(1 - queue, 1)));
    ring_doorbells();
    write(kRegControl, kControlEnable);
    ++counts_["cycles of dependencies"];
    settle();
  }

  // Completed commands have happened. The one that was running has left each of its bytes either old or new.
  void reset_in_flight() {
    ring_doorbells();
    for (uint32_t cycles = random_.between(0, 150); cycles > 0; --cycles) rtl_.tick();
    const uint32_t status = rtl_.read(kRegStatus);
    const std::array completed{rtl_.read(of_queue(0, kQueueCompleted)), rtl_.read(of_queue(1, kQueueCompleted))};
    rtl_.write(kRegControl, kControlReset | random_.between(0, 1));
    rtl_.tick();
    for (int queue = 0; queue < 2; ++queue) advance_model(queue, completed[queue]);
    for (int queue = 0; queue < 2; ++queue) {
      expect(model_.read(of_queue(queue, kQueueCompleted)) == completed[queue], "the RTL completes out of turn");
    }
    const std::vector<std::byte> old = devices_.model_memory;
    if ((status & kStatusBusy) != 0) {
      model_.run_next((status & kStatusSecondQueue) != 0 ? 1 : 0);
      ++counts_["resets in flight"];
    }
    counts_["partial writes"] += devices_.rtl_memory != old && devices_.rtl_memory != devices_.model_memory ? 1 : 0;
    for (size_t byte = 0; byte < old.size(); ++byte) {
      if (devices_.rtl_memory[byte] == old[byte]) devices_.model_memory[byte] = old[byte];
    }
    model_.write(kRegControl, kControlReset);
    compare();
    start();
  }

  void step() {
    const int queue = static_cast<int>(random_.between(0, 1));
    const uint32_t choice = random_.between(0, 99);
    if (choice < 74) {
      submit(queue, random_.next(queue));
      if (!random_.one_in(3)) ring_doorbells();
      for (uint32_t cycles = random_.one_in(4) ? random_.between(0, 100) : 0; cycles > 0; --cycles) rtl_.tick();
    } else if (choice < 82) {
      submit_bad_header(queue);
    } else if (choice < 95) {
      settle();
    } else if (choice < 96) {
      wait_for_each_other();
    } else if (choice < 98) {
      reset_in_flight();
    } else {
      fill_ring(queue);
    }
  }

  Devices& devices_;
  BusMachine& model_;
  RtlDevice& rtl_;
  RandomCommands random_;
  Counts& counts_;
  MemoryTiming timing_;
  std::array<Queue, 2> queues_;
};

}  // namespace
}  // namespace npu::rtl

int main(int count, char** arguments) {
  if (count != 4) return std::cerr << "usage: rtl_sequences LIBRARY FIRST_SEED COUNT\n", 2;
  npu::rtl::Devices devices(arguments[1]);
  npu::rtl::Counts counts;
  for (uint32_t seed = std::stoul(arguments[2]), end = seed + std::stoul(arguments[3]); seed < end; ++seed) {
    try {
      const npu::rtl::Sequence sequence(devices, seed, counts);
    } catch (const std::exception& error) {
      std::cout << "seed " << seed << ": " << error.what() << '\n';
      return 1;
    }
    ++counts["sequences"];
  }
  counts["cycles"] = static_cast<int64_t>(devices.rtl.cycles());
  for (const auto& [name, value] : counts) std::cout << name << ": " << value << '\n';
}
