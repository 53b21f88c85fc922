#include "device_model/machine/machine.h"

#include <cstring>
#include <utility>

#include "device_model/engines/dma/dma_engine.h"

namespace npu {
namespace {

// Covers the gaps between the ops of an eager model, and Dynamo's guards between two calls of a compiled one.
constexpr std::chrono::microseconds kIdleSpin{3000};

Fault injected_fault(FaultKind kind) {
  constexpr std::array kLabels{"malformed command", "malformed program", "page fault",  "index out of range",
                               "engine fault",      "watchdog",          "device lost", "cancelled"};
  return {kind, std::string(kLabels[static_cast<size_t>(kind)]) + ": injected"};
}

}  // namespace

Machine::Machine(const Options& options)
    : options_(options),
      queues_(options.queue_count),
      devices_(ceil_div(options.queue_count, options.queues_per_device)),
      pool_(options.threads),
      command_processor_(options.has_own_thread ? std::thread([this] { serve(); }) : std::thread()) {}

Machine::~Machine() {
  stopping_ = true;
  doorbell_.notify();
  if (command_processor_.joinable()) command_processor_.join();
}

uint64_t Machine::load(std::shared_ptr<const LoadedProgram> program) {
  const std::optional<uint32_t> slot = programs_.add(std::move(program));
  if (!slot) throw std::length_error("too many programs are loaded on the device");
  return *slot;
}

CommandRing& Machine::queue(int index) {
  std::atomic<CommandRing*>& ring = queues_.at(index).ring;
  if (ring.load() == nullptr) {
    queues_[index].device = index / options_.queues_per_device;
    ring = rings_.emplace_back(std::make_unique<CommandRing>(options_.ring_words)).get();
    queues_in_use_ = std::max(queues_in_use_.load(), index + 1);
  }
  return *ring;
}

uint64_t Machine::submit(int queue, CommandKind kind, std::span<const uint64_t> payload,
                         std::span<const Dependency> dependencies, const Prefixes& prefixes) {
  const bool is_copy = (kind == CommandKind::kCopy || kind == CommandKind::kWrite) && !payload.empty();
  follows_copy_.store(is_copy && memory_.owns(payload[0]), std::memory_order_relaxed);
  outgoing_.clear();
  const auto put_prefix = [&](Prefix prefix, uint64_t value) {
    const CommandHeader header{.size_words = 3, .kind = CommandKind::kPrefix};
    outgoing_.insert(outgoing_.end(), {std::bit_cast<uint64_t>(header), static_cast<uint64_t>(prefix), value});
  };
  if (prefixes.failure) put_prefix(Prefix::kFail, static_cast<uint64_t>(*prefixes.failure));
  if (prefixes.index_log != 0) put_prefix(Prefix::kLogIndices, prefixes.index_log);
  if (prefixes.is_kept) put_prefix(Prefix::kKeep, 0);
  const CommandHeader header{.size_words = static_cast<uint32_t>(1 + 2 * dependencies.size() + payload.size()),
                             .kind = kind,
                             .dependency_count = static_cast<uint16_t>(dependencies.size())};
  outgoing_.push_back(std::bit_cast<uint64_t>(header));
  for (const Dependency& dependency : dependencies) {
    outgoing_.insert(outgoing_.end(), {dependency.queue, dependency.ticket});
  }
  outgoing_.insert(outgoing_.end(), payload.begin(), payload.end());
  return submit_words(queue, outgoing_);
}

uint64_t Machine::submit_words(int queue, std::span<const uint64_t> words) {
  if (words.size() > options_.ring_words) {
    throw std::length_error("a command of " + std::to_string(words.size()) + " words is over the limit of " +
                            std::to_string(options_.ring_words));
  }
  CommandRing& ring = this->queue(queue);
  if (is_held_.load(std::memory_order_relaxed)) release(queue, ring.ticket_for_room(words.size()));
  const uint64_t ticket = ring.push(words);
  doorbell_.notify();
  pool_.use_all_cores();
  if (options_.has_own_thread) pool_.move_away(command_processor_);
  return ticket;
}

void Machine::cancel_queued(int queue) {
  if (const CommandRing* ring = queues_.at(queue).ring) queues_[queue].cancelled_until = ring->published();
}

void Machine::cancel_queued() {
  for (int queue = 0; queue < queues_in_use_; ++queue) cancel_queued(queue);
}

void Machine::hold(bool holds) {
  is_held_ = holds;
  doorbell_.notify();
}

void Machine::release(int queue, uint64_t ticket) {
  std::atomic<uint64_t>& until = queues_.at(queue).released_until;
  uint64_t seen = until.load();
  if (ticket <= seen) return;
  while (seen < ticket && !until.compare_exchange_weak(seen, ticket)) {
  }
  doorbell_.notify();
}

std::optional<Fault> Machine::loss(int device) const {
  if (!devices_.at(device).is_lost) return std::nullopt;
  const std::lock_guard lock(loss_mutex_);
  return devices_[device].loss;
}

void Machine::restore(int device) {
  const std::lock_guard lock(loss_mutex_);
  devices_.at(device).is_lost = false;
  devices_[device].loss.reset();
}

bool Machine::is_due(const Queue& queue) const {
  const CommandRing* ring = queue.ring;
  return ring != nullptr && ring->completed() < ring->published() &&
         (!is_held_ || ring->completed() < queue.released_until);
}

bool Machine::has_work() const {
  return std::ranges::any_of(std::span(queues_).first(queues_in_use_),
                             [&](const Queue& queue) { return is_due(queue); });
}

void Machine::serve() {
  become_device_thread("npu-commands");
  while (!stopping_) {
    pool_.note_leader();
    if (head_start_.is_due()) start_early();
    doorbell_.wait(kIdleSpin, [&] { return stopping_ || has_work(); });
    for (int index = 0; index < queues_in_use_ && !stopping_; ++index) {
      if (is_due(queues_[index]) && !take_shortcut(queues_[index])) run_next(queues_[index]);
    }
  }
}

bool Machine::allows_head_start() const {
  return options_.starts_early && options_.watchdog.count() == 0 && pool_.threads() > 1;
}

// The host is busy meanwhile, and needs a core.
void Machine::start_early() {
  if (!allows_head_start()) return;
  // The launch may be a shortcut, whose ops come first.
  const auto can_wait = [&](const Queue& queue) { return !is_due(queue) || queue.shortcuts.is_awaited(*queue.ring); };
  pool_.spare_core();
  head_start_.run(pool_, [&] {
    return !stopping_ && !is_held_ && std::ranges::all_of(std::span(queues_).first(queues_in_use_), can_wait);
  });
  pool_.use_all_cores();
}

bool Machine::run_one(int queue) {
  if (!is_due(queues_.at(queue))) return false;
  if (!take_shortcut(queues_[queue])) run_next(queues_[queue]);
  return true;
}

void Machine::run_next(Queue& queue) {
  CommandRing& ring = *queue.ring;
  uint64_t position = ring.completed();
  uint64_t end = ring.published();  // If the size is wrong, nothing after it can be trusted.
  const auto header = std::bit_cast<CommandHeader>(ring.word(position));
  Prefixes prefixes = std::exchange(queue.next, {});
  queue.is_running = true;
  try {
    require_of_command(header.size_words >= 1 && header.size_words <= end - position, "its size is impossible");
    end = position++ + header.size_words;
    require_of_command(header.version == kCommandVersion, "its version is unknown");
    require_of_command(2 * uint64_t{header.dependency_count} <= end - position, "its dependencies do not fit");
    // Even a command that will not run waits, since the commands after it count on that.
    for (int count = 0; count < header.dependency_count; ++count, position += 2) {
      satisfy({ring.word(position), ring.word(position + 1)});
    }
    const auto kind = static_cast<uint32_t>(header.kind);
    require_of_command(kind < 32 && (options_.kinds >> kind & 1) != 0, "its kind is unknown");
    incoming_.resize(end - position);
    for (uint64_t& word : incoming_) word = ring.word(position++);
    if (header.kind == CommandKind::kPrefix) {
      add_prefix(prefixes, incoming_);
      queue.next = prefixes;
    } else if (!stopping_ && !devices_[queue.device].is_lost) {
      const bool is_work = header.kind != CommandKind::kBarrier && header.kind != CommandKind::kTimestamp;
      if (end <= queue.cancelled_until && is_work && !prefixes.is_kept) {
        throw Fault(FaultKind::kCancelled, "queued work was cancelled");
      }
      running_ = {&queue, prefixes.is_kept ? UINT64_MAX : end};
      execute(header.kind, incoming_, prefixes);
    }
  } catch (const std::exception& error) {
    report(queue, error, end);
  }
  queue.is_running = false;
  ring.complete(end);
}

bool Machine::take_shortcut(Queue& queue) {
  CommandRing& ring = *queue.ring;
  std::optional<Shortcut> shortcut = queue.shortcuts.take(ring);
  if (!shortcut || is_held_ || devices_[queue.device].is_lost || shortcut->from < queue.cancelled_until) return false;
  running_ = {&queue, shortcut->to};
  try {
    launch(shortcut->launch, {});
  } catch (const std::exception& error) {
    report(queue, error, shortcut->to);
  }
  ++shortcuts_taken_;
  ring.complete(shortcut->to);
  return true;
}

void Machine::report(Queue& queue, const std::exception& error, uint64_t ticket) {
  const auto* own = dynamic_cast<const Fault*>(&error);
  const Fault fault =
      own != nullptr ? *own : Fault(FaultKind::kEngineFault, std::string("engine fault: ") + error.what());
  head_start_.note_other();
  queue.ring.load()->report(fault, {ticket, ++fault_count_});
  if (fault.kind() != FaultKind::kDeviceLost) return;
  const std::lock_guard lock(loss_mutex_);
  devices_[queue.device].loss = fault;
  devices_[queue.device].is_lost = true;
}

// What a command waits for was published before it, so it can be run now. That also finds cycles exactly.
void Machine::satisfy(Dependency dependency) {
  if (dependency.ticket == 0) return;
  const CommandRing* ring = dependency.queue < queues_.size() ? queues_[dependency.queue].ring.load() : nullptr;
  require_of_command(ring != nullptr && dependency.ticket <= ring->published(),
                     "it waits for work that was never submitted");
  Queue& awaited = queues_[dependency.queue];
  while (ring->completed() < dependency.ticket) {
    require_of_command(!awaited.is_running, "it waits for itself");
    if (!take_shortcut(awaited)) run_next(awaited);
  }
}

void Machine::add_prefix(Prefixes& prefixes, std::span<const uint64_t> payload) {
  require_of_command(payload.size() == 2, "a prefix has the wrong size");
  require_of_command(payload[0] <= static_cast<uint64_t>(Prefix::kKeep), "a prefix is unknown");
  switch (static_cast<Prefix>(payload[0])) {
    case Prefix::kFail:
      require_of_command(payload[1] <= static_cast<uint64_t>(FaultKind::kCancelled), "a prefix names no fault");
      prefixes.failure = static_cast<FaultKind>(payload[1]);
      return;
    case Prefix::kLogIndices:
      prefixes.index_log = payload[1];
      return;
    case Prefix::kKeep:
      prefixes.is_kept = true;
  }
}

void Machine::execute(CommandKind kind, std::span<uint64_t> payload, const Prefixes& prefixes) {
  using isa::Access;
  if (kind == CommandKind::kLaunch) return launch(payload, prefixes);
  try {
    if (prefixes.failure) throw injected_fault(*prefixes.failure);
    switch (kind) {
      case CommandKind::kBarrier:
        return require_of_command(payload.empty(), "a barrier has a payload");
      case CommandKind::kCopy:
        require_of_command(payload.size() == 3, "a copy has the wrong size");
        head_start_.note_copy(payload[0], payload[2]);
        return copy_bytes(memory_.translate(payload[0], payload[2], Access::kWrite),
                          memory_.translate(payload[1], payload[2], Access::kRead), static_cast<int64_t>(payload[2]),
                          pool_);
      case CommandKind::kWrite:
        require_of_command(payload.size() >= 2 && payload[1] <= payload.subspan(2).size_bytes(),
                           "a write lacks its bytes");
        head_start_.note_copy(payload[0], payload[1]);
        std::memcpy(memory_.translate(payload[0], payload[1], Access::kWrite), payload.subspan(2).data(), payload[1]);
        return;
      case CommandKind::kTimestamp: {
        require_of_command(payload.size() == 1, "a time stamp has the wrong size");
        head_start_.note_other();
        const int64_t now_ns = std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
        std::memcpy(memory_.translate(payload[0], sizeof now_ns, Access::kWrite), &now_ns, sizeof now_ns);
        return;
      }
      case CommandKind::kTile:
        head_start_.note_other();
        return tile_unit_.run(payload, memory_);
      default:
        require_of_command(false, "its kind is unknown");
    }
  } catch (const Fault& fault) {
    if (kind != CommandKind::kCopy && kind != CommandKind::kWrite) throw;
    throw Fault(fault.kind(), std::string(fault.what()) + ", in a copy");
  }
}

void Machine::launch(std::span<uint64_t> payload, const Prefixes& prefixes) {
  const auto* found = payload.size() >= 2 ? programs_.find(payload[0]) : nullptr;
  require_of_command(found != nullptr, "a launch names no loaded program");
  const LoadedProgram& program = **found;
  if (prefixes.failure) throw program.blame(injected_fault(*prefixes.failure), 0);
  const auto output = [&](uint64_t address, uint64_t size_bytes) {
    return address != 0 ? memory_.translate(address, size_bytes, isa::Access::kWrite) : nullptr;
  };
  // A profile or a log is of all the instructions.
  if (payload[1] != 0 || prefixes.index_log != 0) head_start_.note_other();
  const LoadedProgram::Progress progress = head_start_.note_launch(*found, payload.subspan(2));
  if (progress.instructions > 0) ++head_starts_used_;
  program.run(payload.subspan(2), memory_, pool_,
              {.seconds = output(payload[1], program.instruction_count() * sizeof(double)),
               .index_log = output(prefixes.index_log, program.index_log_bytes()),
               .watchdog = options_.watchdog,
               .is_cancelled = [this] { return stopping_ || running_.ticket <= running_.queue->cancelled_until; },
               .progress = progress});
}

}  // namespace npu
