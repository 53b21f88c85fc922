#include "device_model/machine/machine.h"

#include <cstring>

#include "device_model/engines/dma_engine.h"

namespace npu {
namespace {

// Covers the gaps between the ops of an eager model, where a wake-up would cost more than most ops.
constexpr std::chrono::microseconds kIdleSpin{500};

void require(bool holds, const char* problem) {
  if (!holds) throw Fault(FaultKind::kMalformedCommand, std::string("malformed command: ") + problem);
}

}  // namespace

Machine::Machine(const Options& options)
    : ring_words_(options.ring_words),
      queues_(options.queue_count),
      pool_(options.threads),
      command_processor_([this] { serve(); }) {}

Machine::~Machine() {
  stopping_ = true;
  doorbell_.notify();
  command_processor_.join();
}

uint64_t Machine::load(std::shared_ptr<const LoadedProgram> program) {
  const std::optional<uint32_t> slot = programs_.add(std::move(program));
  if (!slot) throw std::length_error("too many programs are loaded on the device");
  return *slot;
}

CommandRing& Machine::queue(int index) {
  std::atomic<CommandRing*>& ring = queues_.at(index).ring;
  if (ring.load() == nullptr) {
    ring = rings_.emplace_back(std::make_unique<CommandRing>(ring_words_)).get();
    queues_in_use_ = std::max(queues_in_use_.load(), index + 1);
  }
  return *ring;
}

uint64_t Machine::submit(int queue, CommandKind kind, std::span<const uint64_t> payload,
                         std::span<const Dependency> dependencies) {
  const CommandHeader header{.size_words = static_cast<uint32_t>(1 + 2 * dependencies.size() + payload.size()),
                             .kind = kind,
                             .dependency_count = static_cast<uint16_t>(dependencies.size())};
  outgoing_.assign(1, std::bit_cast<uint64_t>(header));
  for (const Dependency& dependency : dependencies) {
    outgoing_.insert(outgoing_.end(), {dependency.queue, dependency.ticket});
  }
  outgoing_.insert(outgoing_.end(), payload.begin(), payload.end());
  return submit_words(queue, outgoing_);
}

uint64_t Machine::submit_words(int queue, std::span<const uint64_t> words) {
  if (words.size() > ring_words_) {
    throw std::length_error("a command of " + std::to_string(words.size()) + " words is over the limit of " +
                            std::to_string(ring_words_));
  }
  const uint64_t ticket = this->queue(queue).push(words);
  doorbell_.notify();
  return ticket;
}

void Machine::cancel_queued() {
  for (Queue& queue : queues_) {
    if (const CommandRing* ring = queue.ring) queue.cancelled_until = ring->published();
  }
}

bool Machine::has_work() const {
  for (int index = 0; index < queues_in_use_; ++index) {
    const CommandRing* ring = find_queue(index);
    if (ring != nullptr && ring->completed() < ring->published()) return true;
  }
  return false;
}

void Machine::serve() {
  become_device_thread("npu-commands");
  while (!stopping_) {
    doorbell_.wait(kIdleSpin, [&] { return stopping_ || has_work(); });
    for (int index = 0; index < queues_in_use_ && !stopping_; ++index) {
      const CommandRing* ring = find_queue(index);
      if (ring != nullptr && ring->completed() < ring->published()) run_next(queues_[index]);
    }
  }
}

void Machine::run_next(Queue& queue) {
  CommandRing& ring = *queue.ring;
  uint64_t position = ring.completed();
  uint64_t end = ring.published();  // If the size is wrong, nothing after it can be trusted.
  const auto header = std::bit_cast<CommandHeader>(ring.word(position));
  queue.is_running = true;
  try {
    require(header.size_words >= 1 && header.size_words <= end - position, "its size is impossible");
    end = position++ + header.size_words;
    if (end <= queue.cancelled_until) throw Fault(FaultKind::kEngineFault, "queued work was cancelled");
    require(header.version == kCommandVersion, "its version is unknown");
    require(2 * uint64_t{header.dependency_count} <= end - position, "its dependencies do not fit");
    for (int count = 0; count < header.dependency_count; ++count, position += 2) {
      satisfy({ring.word(position), ring.word(position + 1)});
    }
    incoming_.resize(end - position);
    for (uint64_t& word : incoming_) word = ring.word(position++);
    if (!stopping_) execute(header.kind, incoming_);
  } catch (const Fault& fault) {
    ++fault_count_;
    ring.report(fault, end);
  } catch (const std::exception& error) {
    ++fault_count_;
    ring.report(Fault(FaultKind::kEngineFault, std::string("engine fault: ") + error.what()), end);
  }
  queue.is_running = false;
  ring.complete(end);
}

// What a command waits for was published before it, so it can be run now. That also finds cycles exactly.
void Machine::satisfy(Dependency dependency) {
  if (dependency.ticket == 0) return;
  const CommandRing* ring = dependency.queue < queues_.size() ? queues_[dependency.queue].ring.load() : nullptr;
  require(ring != nullptr && dependency.ticket <= ring->published(), "it waits for work that was never submitted");
  Queue& awaited = queues_[dependency.queue];
  while (ring->completed() < dependency.ticket) {
    require(!awaited.is_running, "it waits for itself");
    run_next(awaited);
  }
}

void Machine::execute(CommandKind kind, std::span<uint64_t> payload) {
  using isa::Access;
  switch (kind) {
    case CommandKind::kBarrier:
      return require(payload.empty(), "a barrier has a payload");
    case CommandKind::kCopy:
      require(payload.size() == 3, "a copy has the wrong size");
      return copy_bytes(memory_.translate(payload[0], payload[2], Access::kWrite),
                        memory_.translate(payload[1], payload[2], Access::kRead), static_cast<int64_t>(payload[2]),
                        pool_);
    case CommandKind::kWrite:
      require(payload.size() >= 2 && payload[1] <= payload.subspan(2).size_bytes(), "a write lacks its bytes");
      std::memcpy(memory_.translate(payload[0], payload[1], Access::kWrite), payload.subspan(2).data(), payload[1]);
      return;
    case CommandKind::kLaunch: {
      const auto* program = payload.size() >= 2 ? programs_.find(payload[0]) : nullptr;
      require(program != nullptr, "a launch names no loaded program");
      const uint64_t profile_bytes = (*program)->instruction_count() * sizeof(double);
      std::byte* seconds = payload[1] != 0 ? memory_.translate(payload[1], profile_bytes, Access::kWrite) : nullptr;
      return (*program)->run(payload.subspan(2), memory_, pool_, seconds);
    }
    case CommandKind::kTimestamp: {
      require(payload.size() == 1, "a time stamp has the wrong size");
      const int64_t now_ns = std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
      std::memcpy(memory_.translate(payload[0], sizeof now_ns, Access::kWrite), &now_ns, sizeof now_ns);
      return;
    }
  }
  require(false, "its kind is unknown");
}

}  // namespace npu
