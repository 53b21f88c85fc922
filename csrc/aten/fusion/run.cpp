#include "csrc/aten/fusion/run.h"

#include <c10/util/flat_hash_map.h>

#include "csrc/aten/fusion/early_starts.h"
#include "csrc/backend/driver_instance.h"
#include "csrc/backend/streams.h"
#include "device_model/machine/address_space.h"

namespace npu::aten {
namespace {

using Kind = compiler::op::Input::Kind;
using runtime::Address;

// The device starts a run only once it is closed, and each cut writes out what is held there. So a run is cut before
// the first product after this many calls.
constexpr size_t kEnoughCalls = 48;
// Or after this many, if the device starts it early.
constexpr size_t kEnoughEarlyCalls = 256;
// If no product comes, it is cut this many calls later.
constexpr size_t kMaxCallsToProduct = 80;
constexpr size_t kCachedRuns = 512;

// What is known of one wiring.
class Fusion {
 public:
  // Null the first time, as most runs that are seen once are never seen again.
  const runtime::LoadedExecutable* shortcut(const Wiring& wiring) const {
    if (!is_seen_.exchange(true)) return nullptr;
    std::call_once(once_, [&] { loaded_ = compile(wiring); });
    return loaded_.get();
  }

 private:
  static std::shared_ptr<const runtime::LoadedExecutable> compile(const Wiring& wiring) {
    // These passes change bits, or keep a second copy of weights.
    const compiler::Options options{{"use_winograd", "fuse_attention", "skip_roundings", "gather_codes", "keep_bytes",
                                     "use_integers", "merge_projections"}};
    const std::string name = "fused eager ops";
    try {
      return backend::driver().load(compiler::compile(join(wiring), {{.name = name}}, options).example.executable,
                                    name);
    } catch (const std::exception& error) {
      TORCH_WARN_ONCE("Some eager NPU ops run one by one, as they could not be fused: ", error.what());
      return nullptr;
    }
  }

  mutable std::atomic<bool> is_seen_ = false;
  mutable std::once_flag once_;
  mutable std::shared_ptr<const runtime::LoadedExecutable> loaded_;
};

class Run {
 public:
  static Run& of_this_thread() {
    thread_local Run run;
    return run;
  }

  void launch(const LoweredProgram& program, const std::shared_ptr<const Piece>& piece,
              std::span<const uint64_t> arguments, c10::DeviceIndex device) {
    if (number_ == 0 && !piece->opens_run) return program.launch(arguments, device);
    const runtime::Stream stream = backend::current_stream(device);
    const bool is_full = wiring_.pieces.size() >= enough_calls_ + (piece->opens_run ? 0 : kMaxCallsToProduct);
    if (number_ != 0 && (is_full || stream != stream_ || !can_add(*piece, arguments))) close();
    if (number_ == 0 && piece->opens_run) {
      number_ = backend::driver().open_run(stream, [] { of_this_thread().close(); });
      stream_ = stream;
      enough_calls_ = early_starts_.is_likely(*piece) ? kEnoughEarlyCalls : kEnoughCalls;
    }
    if (number_ == 0) return program.launch(arguments, device);
    // The driver must not have the run closed for this launch. If the launch throws, the run is given up.
    const uint64_t number = std::exchange(number_, 0);
    try {
      program.launch(arguments, device);
    } catch (...) {
      forget(number);
      throw;
    }
    number_ = number;
    add(piece, arguments);
  }

 private:
  // One of the wiring's values.
  struct Held {
    uint64_t word;
    const Piece::Operand* operand;
    bool is_result;
    bool is_replaced = false;

    bool is_in_memory() const { return operand->kind != Kind::kImmediate && operand->size_bytes > 0; }
    bool shares_allocation(Address address) const {
      return is_in_memory() && AddressSpace::region_of(word) == AddressSpace::region_of(address);
    }
    bool is(Address address, const Piece::Operand& other) const {
      return word == address && operand->has_elements_of(other);
    }
  };

  // The last value in the allocation, or -1. Once a result is there, only other results follow it.
  int last_at(Address address) const {
    const auto found = last_by_region_.find(AddressSpace::region_of(address));
    return found != last_by_region_.end() ? found->second : -1;
  }
  void hold(const Held& held) {
    if (held.is_in_memory()) last_by_region_[AddressSpace::region_of(held.word)] = static_cast<int>(values_.size());
    values_.push_back(held);
  }

  // A result is used whole or not at all, and nothing else is written in place.
  bool can_add(const Piece& piece, std::span<const uint64_t> arguments) const {
    for (size_t index = 0; index < arguments.size(); ++index) {
      const bool is_input = index < piece.inputs.size();
      const Piece::Operand& operand = is_input ? piece.inputs[index] : piece.outputs[index - piece.inputs.size()];
      if (is_input ? operand.kind == Kind::kImmediate : !piece.writes_destinations) continue;
      const int last = last_at(arguments[index]);
      const bool is_result = last >= 0 && values_[last].is_result;
      if (is_result ? !values_[last].is(arguments[index], operand) : !is_input) return false;
    }
    return true;
  }

  void add(const std::shared_ptr<const Piece>& piece, std::span<const uint64_t> arguments) {
    wiring_.pieces.push_back(piece);
    const uint64_t* word = arguments.data();
    for (const Piece::Operand& input : piece->inputs) {
      int value = input.kind == Kind::kImmediate ? -1 : last_at(*word);
      const auto is_known = [&](const Held& held) {
        return held.is(*word, input) && (held.is_result || held.operand->kind == input.kind);
      };
      if (value < 0 || !is_known(values_[value])) {
        value = static_cast<int>(values_.size());
        hold({*word, &input, false});
      }
      wiring_.inputs.push_back(value);
      ++word;
    }
    for (const Piece::Operand& output : piece->outputs) {
      if (const int last = output.size_bytes > 0 ? last_at(*word) : -1; last >= 0) values_[last].is_replaced = true;
      hold({*word++, &output, true, output.size_bytes == 0});
    }
  }

  // Nothing if the result's memory held an input in a way that the compiler cannot protect.
  std::optional<Wiring::Result> as_result(int value) const {
    const Held& held = values_[value];
    Wiring::Result result{value};
    for (int index = 0; index < value; ++index) {
      const Held& input = values_[index];
      if (input.is_result || !input.shares_allocation(held.word)) continue;
      if (result.overwrites >= 0 || input.word != held.word || input.operand->dtype != held.operand->dtype ||
          input.operand->kind != Kind::kVariable) {
        return std::nullopt;
      }
      result.overwrites = index;
    }
    return result;
  }

  // Finds the results that the program still holds, and the shortcut's arguments. False if one is not worth having.
  bool choose_results(uint64_t number, Words& arguments) {
    Words held;
    int64_t written_bytes = 0;
    for (const Held& value : values_) {
      if (!value.is_result) arguments.push_back(value.word);
      if (value.is_result) written_bytes += value.operand->size_bytes;
      held.push_back(value.is_result && !value.is_replaced ? value.word : 0);
    }
    if (!backend::driver().survey_run(number, wiring_.pieces.size(), held)) return false;
    int64_t held_bytes = 0;
    for (int value = 0; value < std::ssize(held); ++value) {
      if (held[value] == 0) continue;
      const std::optional<Wiring::Result> result = as_result(value);
      held_bytes += values_[value].operand->size_bytes;
      if (!result || 2 * held_bytes > written_bytes) return false;
      wiring_.results.push_back(*result);
      arguments.push_back(held[value]);
    }
    return held_bytes > 0;
  }

  Words key() const {
    Words key{wiring_.pieces.size()};
    for (const std::shared_ptr<const Piece>& piece : wiring_.pieces) key.push_back(piece->number);
    key.append(wiring_.inputs.begin(), wiring_.inputs.end());
    for (const auto& [value, overwrites] : wiring_.results) {
      key.append({static_cast<uint64_t>(value), static_cast<uint64_t>(overwrites)});
    }
    return key;
  }

  void close() {
    // Never destroyed, as other threads may still run ops at exit.
    static auto& fusions = *new ProgramCache<Fusion>(kCachedRuns);
    const uint64_t number = std::exchange(number_, 0);
    if (number == 0) return;
    Words arguments;
    if (wiring_.pieces.size() == 1 || !choose_results(number, arguments)) return forget(number);
    const auto fusion = fusions.find_or_make(key(), [] { return std::make_shared<const Fusion>(); });
    forget(number, fusion->shortcut(wiring_), arguments);
  }

  void forget(uint64_t number, const runtime::LoadedExecutable* shortcut = nullptr,
              std::span<const uint64_t> arguments = {}) {
    // clear() takes as long as the longest run so far.
    for (const Held& held : values_) last_by_region_.erase(AddressSpace::region_of(held.word));
    values_.clear();
    wiring_.pieces.clear();
    wiring_.inputs.clear();
    wiring_.results.clear();
    backend::driver().close_run(number, shortcut, arguments);
  }

  uint64_t number_ = 0;  // Of the open run, if there is one.
  runtime::Stream stream_;
  size_t enough_calls_ = kEnoughCalls;
  EarlyStarts early_starts_;
  Wiring wiring_;
  std::vector<Held> values_;
  ska::flat_hash_map<uint32_t, int> last_by_region_;
};

}  // namespace

void launch_in_run(const LoweredProgram& program, const std::shared_ptr<const Piece>& piece,
                   std::span<const uint64_t> arguments, c10::DeviceIndex device) {
  Run::of_this_thread().launch(program, piece, arguments, device);
}

}  // namespace npu::aten
