#include "device_model/rtl/board.h"

#include <cmath>
#include <cstring>
#include <sstream>
#include <system_error>
#include <utility>

#include "device_model/machine/bus_machine.h"
#include "device_model/rtl/model_library.h"

namespace npu::rtl {
namespace {

constexpr size_t kDramBytes = bus::kBoardUserDram - bus::kBoardDram + bus::kBoardUserDramBytes;
constexpr int kDeviceAccessCycles = 8;
constexpr int kResetCycles = 8;
constexpr uint64_t kMostStartCycles = 2'000'000;
constexpr uint64_t kPollCycles = 1 << 16;
// After these, a sleeping core has nothing left in its pipeline, and its clock can stop.
constexpr int kCyclesToFallAsleep = 8;

std::string in_hex(uint32_t number) { return (std::ostringstream() << "0x" << std::hex << number).str(); }

}  // namespace

MemoryTiming memory_timing(const Target& target) {
  return {static_cast<int>(std::lround(8 * target.clock_hz / target.dram.bytes_per_second)),
          static_cast<int>(std::lround(target.dram.latency_seconds * target.clock_hz))};
}

Board::Board(Options options)
    : options_(std::move(options)),
      local_((bus::kBoardUserCode + bus::kBoardCodeBytes) / sizeof(uint32_t)),
      dram_(static_cast<std::byte*>(std::calloc(kDramBytes, 1)), std::free),  // Its pages cost nothing until used.
      memory_{bus::kBoardDram, {dram_.get(), kDramBytes}},
      core_(make_model<CoreModel>(options_.core_library)),
      posted_(options_.most_write_delay_cycles, options_.seed) {
  if (!dram_) throw std::bad_alloc();
  if (options_.firmware.size() > std::span(local_).size_bytes()) throw std::length_error("the firmware is too large");
  std::memcpy(local_.data(), options_.firmware.data(), options_.firmware.size());
  if (options_.chip_library.empty()) {
    device_ = std::make_unique<BusMachine>(memory_);
  } else {
    auto chip = std::make_unique<RtlDevice>(options_.chip_library, memory_, options_.memory);
    if (options_.waveform_descriptor >= 0) (traced_ = &chip->model())->trace(options_.waveform_descriptor);
    device_ = std::move(chip);
  }
  pins_.reset = true;
  for (int cycle = 0; cycle < kResetCycles; ++cycle) core_->clock(pins_);
  pins_.reset = false;
  run_until_done(kMostStartCycles);
}

Board::~Board() = default;

void Board::end_waveform() {
  const int error = traced_ != nullptr ? std::exchange(traced_, nullptr)->end_trace() : 0;
  if (error != 0) throw std::system_error(error, std::generic_category());
}

Board::Outcome Board::run(std::span<const uint64_t> commands, uint64_t most_cycles) {
  if (commands.empty()) return {};
  if (commands.size_bytes() > kMaxJobBytes) throw std::length_error("a job has over 16 MiB of commands");
  std::ranges::copy(std::as_bytes(commands), memory_.at(bus::kBoardUserDram, commands.size_bytes()).begin());
  job_words_ = commands.size();
  run_until_done(most_cycles);
  const uint32_t fault = reports_.at(0);
  return {fault != 0 ? std::optional(static_cast<FaultKind>(fault - 1)) : std::nullopt, reports_.at(1)};
}

void Board::run_until_done(uint64_t most_cycles) {
  reports_.clear();
  for (const uint64_t start = cycle_; !ending_; tick()) {
    if (cycle_ - start > most_cycles) {
      throw std::runtime_error("the firmware has not finished after " + std::to_string(most_cycles) + " cycles");
    }
    if (cycle_ % kPollCycles == 0 && options_.poll) options_.poll();
  }
  if (*ending_ != 0) throw std::runtime_error("the firmware stopped with error " + in_hex(*ending_));
  ending_.reset();
}

void Board::tick() {
  if (const auto write = posted_.take_arrival(cycle_)) deliver(*write);
  pins_.irq = device_->interrupts();
  const bool is_quiet = pins_.sleeps && !pins_.irq && !pins_.code.asks && !pins_.data.asks;
  quiet_cycles_ = is_quiet ? std::min(quiet_cycles_ + 1, kCyclesToFallAsleep) : 0;
  if (quiet_cycles_ < kCyclesToFallAsleep) {
    pins_.code.ack = pins_.code.asks;
    // The core may fetch from where it will never go.
    if (pins_.code.asks) pins_.code.read_data = local_[pins_.code.address / sizeof(uint32_t) % local_.size()];
    if (pins_.data.asks) serve_data(pins_.data);
    core_->clock(pins_);
    posted_.retire(pins_.retired);
  }
  device_->tick();
  ++cycle_;
}

void Board::serve_data(CorePins::Wishbone& port) {
  const bool is_for_device = port.address >= bus::kBoardNpu;
  const PostedWrites::Write write{port.address, port.write_data, port.byte_mask, is_for_device};
  if (port.address < bus::kBoardDram) {
    uint32_t& word = local_word(port.address);
    port.read_data = word;
    if (port.writes) {
      word = write.applied_to(word);
      posted_.skip();
    }
  } else {
    const int cycles = is_for_device ? kDeviceAccessCycles : port.writes ? 1 : options_.memory.latency_cycles;
    if (++waited_cycles_ < cycles) return;
    if (port.writes ? posted_.is_full() : is_for_device && posted_.has_device_write()) return;
    if (port.writes) {
      posted_.post(write, cycle_);
    } else if (is_for_device) {
      port.read_data = read_device(port.address);
    } else {
      std::memcpy(&port.read_data, memory_.at(port.address, 4).data(), 4);
      port.read_data = posted_.forwarded(port.address, port.read_data);
    }
  }
  port.ack = true;
  waited_cycles_ = 0;
}

uint32_t& Board::local_word(uint32_t address) {
  if (address / sizeof(uint32_t) >= local_.size())
    throw std::runtime_error("the firmware strays to " + in_hex(address));
  return local_[address / sizeof(uint32_t)];
}

uint32_t Board::read_device(uint32_t address) {
  if (address - bus::kBoardNpu < bus::kRegisterBytes) return device_->read(address - bus::kBoardNpu);
  if (address == bus::kBoardClock) return cycle_;
  return address == bus::kBoardJob ? std::exchange(job_words_, 0) : 0;
}

void Board::deliver(const PostedWrites::Write& write) {
  if (!write.is_for_device) {
    std::byte* const place = memory_.at(write.address, 4).data();
    uint32_t word = 0;
    std::memcpy(&word, place, sizeof word);
    word = write.applied_to(word);
    std::memcpy(place, &word, sizeof word);
  } else if (write.address - bus::kBoardNpu < bus::kRegisterBytes) {
    device_->write(write.address - bus::kBoardNpu, write.value);
  } else if (write.address == bus::kBoardReport) {
    reports_.push_back(write.value);
  } else if (write.address == bus::kBoardDone) {
    ending_ = write.value;
  }
}

}  // namespace npu::rtl
