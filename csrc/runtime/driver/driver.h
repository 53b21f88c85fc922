// The driver: memory, streams, events and executables on top of the device model.
//
// Every method may be called from any thread. Work is asynchronous unless a method says that it waits. A fault in
// asynchronous work is kept on its stream (the first one survives) and thrown once, as npu::Fault, by the next call
// that waits for it. Later commands still run. A sanitizer's report is thrown, as SanitizerReport, by the next wait
// for any stream. docs/reference/faults.md has the fault model.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "csrc/runtime/memory/memory_stats.h"
#include "csrc/runtime/queues/config.h"
#include "csrc/runtime/queues/types.h"

namespace npu {
struct Executable;
class Fault;
enum class FaultKind;
}  // namespace npu

namespace npu::runtime {

class LoadedExecutable;
struct RecorderOptions;

class Driver {
 public:
  // Starts the device's threads. The destructor abandons queued work and joins them.
  explicit Driver(const Config& config);
  ~Driver();
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;

  const Config& config() const;

  // The block belongs to `stream`: once freed, that stream may reuse it at once. Zero bytes give address 0.
  // It waits for every device if cached blocks must be released first, and throws OutOfMemory if the limit would be
  // passed even after every cache is emptied.
  Address allocate(int64_t size_bytes, Stream stream);
  void free(Address address) noexcept;
  // Keeps the block that holds `address` from reuse until `stream` has run all that was submitted before the free.
  void record_stream(Address address, Stream stream);
  // Waits for the device, then gives cached blocks and derived constants back to the host.
  void empty_cache(int device);
  MemoryStats memory_stats(int device) const;
  void reset_peak_memory_stats(int device);
  void reset_accumulated_memory_stats(int device);
  // For later allocations. It starts as Config::memory_limit_bytes.
  void set_memory_limit(int device, int64_t size_bytes);
  void observe_memory(MemoryObserver observer);

  // Both are done with the host's memory on return, and so wait for the stream unless the transfer is a small upload.
  // Given an `owner` of that memory they do not wait, and hold it until the transfer has run.
  void upload(Address destination, std::span<const std::byte> source, Stream stream,
              const std::shared_ptr<const void>& owner = {});
  void download(std::span<std::byte> destination, Address source, Stream stream,
                const std::shared_ptr<const void>& owner = {});
  // The two ranges may be on different devices.
  void copy(Address destination, Address source, int64_t size_bytes, Stream stream);

  // Lets launches use the host's memory in place, at the address that this returns. No bytes give address 0.
  Address import_memory(std::span<std::byte> memory, bool is_writable);
  // Waits for the last `uses` of it, and leaves their faults for others.
  void release_import(Address address, std::span<const Event> uses);
  // The same without waiting: it holds the memory's `owner` until all that has been submitted has run.
  void release_import_later(Address address, const std::shared_ptr<const void>& owner);

  Event record(Stream stream) const;
  bool reached(Event event) const;
  // Work submitted to `stream` from now on starts after `event`.
  void wait(Stream stream, Event event);
  // What `stream` has been given comes before all that any stream is given from now on, as if the host had waited.
  void publish(Stream stream);
  // Waits, but throws no fault.
  void await(Event event) const;
  void synchronize(Event event);
  void synchronize_device(int device);
  // Waits for every device, but not as the program would: it throws no fault, and neither the sanitizer nor modelled
  // time learns of it.
  void drain() const;
  // Calls `submit`, and keeps the first fault of what that queues in the result, to be read once it has run. No wait
  // throws it. Nothing else may be given to the stream meanwhile, except by other calls of this, which take turns.
  std::shared_ptr<const std::optional<Fault>> catch_faults(Stream stream, const Recording::Step& submit);
  // Waits for the running command. The queued ones, on every device, leave a fault instead of running.
  void cancel_queued_work();
  // The same for one stream, without waiting. What it is given later runs, after the events that it was to wait for.
  void cancel_queued_work(Stream stream);

  // After `after` more launches and copies of the stream, or allocations for it, the next one fails.
  void inject_fault(Stream stream, FaultKind kind, int64_t after);
  void inject_out_of_memory(Stream stream, int64_t after);
  // Waits for the device, and forgets its faults and injections. If it was lost, it works again with its memory spoilt.
  // Returns whether it was.
  bool reset_device(int device);
  // Whether the device is lost, and a wait has thrown that.
  bool has_thrown_loss(int device) const;

  bool is_sanitizing() const;
  void set_sanitizing(bool enabled);
  // Throws the sanitizer's report, if one has not been thrown yet.
  void throw_report();
  // Work that is already running is never held back: it is waited for. The order is repeatable only after a drain().
  void set_schedule(Schedule schedule);
  bool holds_work_back() const;

  // From now on the stream's launches and copies are recorded and not run, and a wait for it throws. A stream that
  // waits for one of its events joins the capture. Returns the capture's number.
  uint64_t begin_capture(Stream stream);
  // If the stream is in a capture, adds the step to it.
  bool capture_step(Stream stream, const Recording::Step& step);
  // The same for a step that may throw, and that goes before all of the capture's work.
  void capture_check(Stream stream, const Recording::Step& check);
  Recording end_capture(uint64_t capture);
  // The memory that was allocated during a capture is kept for its replays, until this is called.
  void release_capture(uint64_t capture);

  // Holds the modelled picoseconds at which the stream gets this far, once the host has waited for a later event.
  // Null in a capture.
  std::shared_ptr<const double> stamp(Stream stream);
  // Since the last reset. In modelled time both wait for every stream.
  ModelledTotals modelled_totals();
  void reset_modelled_totals();

  // Records each launch and copy, with what `describe_submitter` returns on the thread that submits it.
  void start_trace(uint64_t (*describe_submitter)());
  // Leaves out the commands that have not run yet.
  std::vector<TracedCommand> stop_trace();
  // Queues a reading of the wall clock. Null in a capture.
  std::shared_ptr<const WallStamp> stamp_wall_clock(Stream stream);
  // Waits for it as drain() does.
  int64_t time_ns(const WallStamp& stamp) const;

  // Writes each launch and copy to a replay package, and waits for each meanwhile. Both throw std::system_error if the
  // file cannot be written. `error` is what ended the run, if anything did. In modelled time it waits for every stream.
  void start_recording(const RecorderOptions& options);
  void stop_recording(const std::string& error);
  bool is_recording() const;

  // Decodes and validates; throws npu::Fault if the executable is malformed. The result must not outlive the driver,
  // but may be dropped while launches of it are queued.
  std::shared_ptr<const LoadedExecutable> load(const Executable& executable, std::string name = "program");
  // `arguments` has a word for each of the executable's arguments: an address, or the bits of an immediate.
  // One submission, after one for each derived constant that is missing or stale.
  void launch(const LoadedExecutable& executable, std::span<const uint64_t> arguments, Stream stream);
  // The wall-clock seconds of each instruction of one launch. Waits for the stream.
  std::vector<double> profile(const LoadedExecutable& executable, std::span<const uint64_t> arguments, Stream stream);
  // Whether this was asked before about `address`, with no write to its allocation since: the mark of a weight.
  bool seen_unchanged(Address address);

  // A run is a series of launches on one stream, with no other submission between them. The device may run a shortcut
  // in their place: one launch that leaves the same in every allocation that is not freed. One run is open at a time.
  //
  // Returns the run's number, or 0 if each launch must really run. While the run is open, every thread calls `close`,
  // with no lock held, before it submits or records an event.
  uint64_t open_run(Stream stream, void (*close)());
  // Whether an upload was the last work, so that the device may start the launch after it before that comes.
  bool may_start_early() const;
  // False if the run is not just this many launches, or has started. Otherwise those of the `results` that have been
  // freed since their last write become 0.
  bool survey_run(uint64_t run, size_t launches, std::span<Address> results);
  // A shortcut needs a survey first. It is dropped if it lacks derived constants or a workspace, which are then made
  // for the next time if there is memory to spare.
  void close_run(uint64_t run, const LoadedExecutable* shortcut = nullptr, std::span<const uint64_t> arguments = {});
  // How often the device has saved time, in this way and by starting a launch before it came.
  uint64_t shortcuts_taken() const;
  uint64_t head_starts_used() const;

  Counters counters() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace npu::runtime
