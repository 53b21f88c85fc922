#pragma once

#include <thread>

#include "device_model/abi/command.h"
#include "device_model/engines/host/thread_pool.h"
#include "device_model/machine/address_space.h"
#include "device_model/machine/command_ring.h"
#include "device_model/machine/head_start.h"
#include "device_model/machine/shortcuts.h"
#include "device_model/machine/tile_unit.h"

namespace npu {

// The device: memory, queues, loaded programs, and the threads that run commands. Commands of one queue run in order;
// queues take turns. A command that is malformed or strays leaves a Fault on its queue, and the next one runs.
// See docs/reference/queue-abi.md. Host threads must take turns in all methods but the const ones and release().
class Machine {
 public:
  struct Options {
    int queue_count = 1;
    int threads = 1;
    size_t ring_words = 1 << 16;
    int queues_per_device = 32;             // These are lost together.
    std::chrono::milliseconds watchdog{0};  // The longest that a launch may run, unless it is 0.
    // A bit for each kind of command that it runs. The driver has no use for tiles.
    uint32_t kinds = ~(1U << static_cast<int>(CommandKind::kTile));
    bool has_own_thread = true;  // Without one, commands run only in run_one().
    // See HeadStart. The host must then change mapped regions only by commands, and never read an arena.
    bool starts_early = false;
  };

  explicit Machine(const Options& options);
  // Finishes the running command and abandons the rest.
  ~Machine();
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;

  AddressSpace& memory() { return memory_; }
  TileUnit& tile_unit() { return tile_unit_; }

  // The number by which commands name the program. It may be unloaded only when no queued command does.
  uint64_t load(std::shared_ptr<const LoadedProgram> program);
  void unload(uint64_t program) { programs_.remove(program); }

  // Creates the queue on first use.
  CommandRing& queue(int index);
  CommandRing* find_queue(int index) const { return queues_[index].ring.load(); }

  // Both publish a command, ring the doorbell and return its ticket.
  uint64_t submit(int queue, CommandKind kind, std::span<const uint64_t> payload,
                  std::span<const Dependency> dependencies = {}, const Prefixes& prefixes = {});
  uint64_t submit_words(int queue, std::span<const uint64_t> words);

  Shortcuts& shortcuts(int queue) { return queues_.at(queue).shortcuts; }
  uint64_t shortcuts_taken() const { return shortcuts_taken_.load(); }
  // For any thread. Afterwards the device does nothing that no command has asked for, until the next one.
  void stop_head_start() {
    follows_copy_ = false;
    head_start_.stop();
  }
  // Whether a launch that was submitted now could have been started early.
  bool may_start_early() const { return follows_copy_ && allows_head_start(); }
  uint64_t head_starts_used() const { return head_starts_used_.load(); }

  // For a machine with no thread. Runs the queue's next command, after those that it depends on. False if none is due.
  bool run_one(int queue);

  // The launches, copies and writes published so far that have not started leave a fault instead of running.
  void cancel_queued(int queue);
  void cancel_queued();

  // While the queues are held, a command starts only if it is released, if a command that runs depends on it, or if
  // its ring is out of room.
  void hold(bool holds);
  // The queue's commands up to `ticket`.
  void release(int queue, uint64_t ticket);

  // Why the device is lost, if it is. Until it is restored, its commands complete without running.
  std::optional<Fault> loss(int device) const;
  void restore(int device);

  // Of all queues, whether taken or not. A fault is counted before its command completes.
  uint64_t fault_count() const { return fault_count_.load(); }

 private:
  struct Queue {
    std::atomic<CommandRing*> ring = nullptr;
    std::atomic<uint64_t> cancelled_until = 0;
    std::atomic<uint64_t> released_until = 0;
    int device = 0;
    bool is_running = false;
    Prefixes next;
    Shortcuts shortcuts;
  };
  struct Device {
    std::atomic<bool> is_lost = false;
    std::optional<Fault> loss;
  };

  void serve();
  bool is_due(const Queue& queue) const;
  bool has_work() const;
  bool allows_head_start() const;
  void start_early();
  void run_next(Queue& queue);
  bool take_shortcut(Queue& queue);
  void satisfy(Dependency dependency);
  void report(Queue& queue, const std::exception& error, uint64_t ticket);
  static void add_prefix(Prefixes& prefixes, std::span<const uint64_t> payload);
  void execute(CommandKind kind, std::span<uint64_t> payload, const Prefixes& prefixes);
  void launch(std::span<uint64_t> payload, const Prefixes& prefixes);

  const Options options_;
  AddressSpace memory_;
  TileUnit tile_unit_;
  HeadStart head_start_{memory_};
  SlotTable<std::shared_ptr<const LoadedProgram>> programs_;
  std::vector<Queue> queues_;
  std::vector<Device> devices_;
  mutable std::mutex loss_mutex_;
  std::vector<std::unique_ptr<CommandRing>> rings_;
  std::atomic<int> queues_in_use_ = 0;  // One more than the greatest index.
  std::atomic<bool> is_held_ = false;
  std::atomic<bool> stopping_ = false;
  struct {
    const Queue* queue = nullptr;
    uint64_t ticket = 0;  // Past all others, if it may not be cancelled.
  } running_;
  std::atomic<uint64_t> fault_count_ = 0;
  std::atomic<uint64_t> shortcuts_taken_ = 0;
  std::atomic<uint64_t> head_starts_used_ = 0;
  alignas(64) std::vector<uint64_t> outgoing_;
  std::atomic<bool> follows_copy_ = false;  // Into the device's memory.
  alignas(64) std::vector<uint64_t> incoming_;
  Signal doorbell_;
  ThreadPool pool_;
  std::thread command_processor_;
};

}  // namespace npu
