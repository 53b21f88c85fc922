#include "device_model/machine/shortcuts.h"

#include <bit>
#include <utility>

#include "device_model/abi/command.h"

namespace npu {
namespace {

// Well over the time that Python takes from one op to the next.
constexpr std::chrono::microseconds kPatience{300};

bool has_only_plain_launches(const CommandRing& ring, uint64_t position, uint64_t end) {
  while (position < end) {
    const auto header = std::bit_cast<CommandHeader>(ring.word(position));
    if (header.kind != CommandKind::kLaunch || header.dependency_count != 0 || header.size_words == 0) return false;
    position += header.size_words;
  }
  return position == end;
}

}  // namespace

void Shortcuts::offer(Shortcut shortcut) {
  const std::lock_guard lock(mutex_);
  offered_.push_back(std::move(shortcut));
  first_offered_ = offered_.front().from;
}

void Shortcuts::pause(const CommandRing& ring) const {
  using Clock = std::chrono::steady_clock;
  uint64_t seen = 0;
  Clock::time_point deadline;
  while (is_awaited(ring)) {
    const uint64_t published = ring.published();
    if (std::exchange(seen, published) != published) deadline = Clock::now() + kPatience;
    if (Clock::now() > deadline) return;
    std::this_thread::yield();
  }
}

std::optional<Shortcut> Shortcuts::take(const CommandRing& ring) {
  pause(ring);
  const uint64_t position = ring.completed();
  if (first_offered_ > position) return std::nullopt;
  const std::lock_guard lock(mutex_);
  std::optional<Shortcut> last;
  for (; !offered_.empty() && offered_.front().from <= position; offered_.pop_front())
    last = std::move(offered_.front());
  first_offered_ = offered_.empty() ? kNone : offered_.front().from;
  const bool fits = last && last->from == position && last->to > position && last->to <= ring.published() &&
                    has_only_plain_launches(ring, position, last->to);
  return fits ? std::move(last) : std::nullopt;
}

}  // namespace npu
