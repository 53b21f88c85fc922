#include "device_model/machine/head_start.h"

#include <algorithm>
#include <utility>

namespace npu {
namespace {

constexpr size_t kMaxCopies = 16;
// A larger program runs for so long that the host's time does not matter.
constexpr int64_t kMaxArenaBytes = 64 << 20;

bool is_read(const Argument& argument) { return argument.kind == Argument::Kind::kRead && argument.size_bytes > 0; }

}  // namespace

void HeadStart::drop_guess() {
  habit_.is_confirmed &= guess_.empty();
  guess_.clear();
  is_due_ = false;
  done_ = 0;
}

bool HeadStart::is_guess_current() const {
  return !guess_.empty() && stop_count_ == stop_count_at_guess_ && memory_.release_count() == habit_.release_count;
}

void HeadStart::free_arena() {
  if (!arena_.empty()) heap_.free(arena_.data(), std::ssize(arena_));
  arena_ = {};
}

void HeadStart::stop() {
  ++stop_count_;
  const std::unique_lock pin = memory_.pin();
}

void HeadStart::note_other() {
  drop_guess();
  copies_.clear();
}

void HeadStart::note_copy(uint64_t destination, uint64_t size_bytes) {
  drop_guess();
  if (copies_.size() > kMaxCopies) return;
  copies_.push_back({memory_.owns(destination) ? destination : 0, size_bytes});
  const auto is_like = [](const Copy& a, const Copy& b) {
    return a.size_bytes == b.size_bytes && (a.destination == 0) == (b.destination == 0);
  };
  if (std::ranges::equal(copies_, habit_.copies, is_like)) guess();
}

void HeadStart::guess() {
  const std::shared_ptr<const LoadedProgram> program = habit_.program.lock();
  if (!program) return;
  guess_ = habit_.words;
  for (size_t copy = 0; copy < copies_.size(); ++copy) {
    for (size_t index = 0; index < guess_.size(); ++index) {
      if (habit_.words[index] == habit_.copies[copy].destination && is_read(program->argument(index))) {
        guess_[index] = copies_[copy].destination;
      }
    }
  }
  stop_count_at_guess_ = stop_count_;
  is_due_ = habit_.is_confirmed;
}

// The host may change its own memory at any time, so a program that reads any is never started early.
bool HeadStart::is_worth_learning(const LoadedProgram& program, std::span<const uint64_t> words) const {
  if (copies_.size() > kMaxCopies || !program.can_start_early() || words.size() != program.word_count() ||
      program.argument(words.size() - 1).size_bytes > kMaxArenaBytes) {
    return false;
  }
  bool reads_upload = false;
  for (size_t index = 0; index < words.size(); ++index) {
    if (!is_read(program.argument(index))) continue;
    if (!memory_.owns(words[index])) return false;
    reads_upload |= std::ranges::find(copies_, words[index], &Copy::destination) != copies_.end();
  }
  return reads_upload;
}

LoadedProgram::Progress HeadStart::note_launch(const std::shared_ptr<const LoadedProgram>& program,
                                               std::span<const uint64_t> words) {
  if (copies_.empty()) return {};
  const uint64_t release_count = memory_.release_count();
  bool is_as_guessed = is_guess_current() && guess_.size() == words.size() && habit_.program.lock() == program;
  for (size_t index = 0; is_as_guessed && index < words.size(); ++index) {
    is_as_guessed = words[index] == guess_[index] || program->argument(index).kind == Argument::Kind::kWrite;
  }
  const size_t done = is_as_guessed ? done_ : 0;
  drop_guess();
  if (is_as_guessed || is_worth_learning(*program, words)) {
    if (!is_as_guessed) free_arena();
    habit_ = {program, {words.begin(), words.end()}, copies_, release_count, is_as_guessed};
  }
  copies_.clear();
  return {done, done > 0 ? arena_.data() : nullptr};
}

void HeadStart::run(ThreadPool& pool, const std::function<bool()>& is_wanted) {
  const std::shared_ptr<const LoadedProgram> program = habit_.program.lock();
  if (!std::exchange(is_due_, false) || !program) return;
  const int64_t size_bytes = round_up(program->argument(guess_.size() - 1).size_bytes, 64);
  if (size_bytes > std::ssize(arena_)) {
    free_arena();
    std::byte* const start = heap_.allocate(size_bytes);
    arena_ = {start, static_cast<size_t>(start != nullptr ? size_bytes : 0)};
  }
  const std::unique_lock pin = memory_.pin();
  const auto may_go_on = [&] { return is_guess_current() && is_wanted(); };
  if (arena_.empty() || !may_go_on()) return;
  try {
    done_ = program->start_early(guess_, arena_.data(), memory_, pool, may_go_on);
  } catch (const std::exception&) {
    drop_guess();  // The launch will meet the same fault, and report it.
  }
}

}  // namespace npu
