// Decides which instructions to join, and where the joined one runs. join_programs.cpp decides whether they can be.
#include <set>
#include <utility>

#include "compiler/passes/passes.h"
#include "compiler/passes/schedule/join_programs.h"

namespace npu::compiler {
namespace {

// Tasks are visited in order. A joined task takes the place of one of its two halves, and the other place is left
// empty.
class Fuser {
 public:
  explicit Fuser(Schedule& schedule)
      : schedule_(schedule),
        tasks_(schedule.tasks),
        writers_(schedule.buffer_count()),
        readers_(schedule.buffer_count()),
        is_read_(schedule.buffer_count(), true),
        is_gone_(tasks_.size()) {
    for (int place = 0; place < std::ssize(tasks_); ++place) enter(place);
  }

  void run() {
    for (int place = 0; place < std::ssize(tasks_); ++place) {
      std::optional<int> consumer = place;
      while (consumer) consumer = join_a_producer(*consumer);
    }
    std::vector<Task> kept;
    for (size_t place = 0; place < tasks_.size(); ++place) {
      if (!is_gone_[place]) kept.push_back(std::move(tasks_[place]));
    }
    tasks_ = std::move(kept);
  }

 private:
  void enter(int place) {
    for_each_use(tasks_[place], [&](const sized::Operand& operand, isa::Access access) {
      if (operand.buffer == isa::kNoBuffer) return;
      (access == isa::Access::kRead ? readers_ : writers_)[operand.buffer].insert(place);
    });
  }

  void leave(int place) {
    for_each_use(tasks_[place], [&](const sized::Operand& operand, isa::Access access) {
      if (operand.buffer == isa::kNoBuffer) return;
      (access == isa::Access::kRead ? readers_ : writers_)[operand.buffer].erase(place);
    });
  }

  // The first task but `consumer` that reads what `producer` writes.
  int first_other_reader(int producer, int consumer) const {
    int first = static_cast<int>(tasks_.size());
    for_each_access(tasks_[producer], isa::Access::kWrite, [&](const sized::Operand& operand) {
      const std::set<int>& readers = readers_[operand.buffer];
      const auto other = std::ranges::find_if(readers, [&](int reader) { return reader != consumer; });
      if (other != readers.end()) first = std::min(first, *other);
    });
    return first;
  }

  // As the square in an RMS norm does. In an epilogue it would be a second store, and its reduction cannot follow.
  bool only_feeds_a_reduction(const sized::Vector& vector) const {
    const std::set<int>& readers = readers_[vector.outputs.back().buffer];
    const auto* reader =
        readers.size() == 1 ? std::get_if<sized::Vector>(&tasks_[*readers.begin()].instruction) : nullptr;
    return reader != nullptr && reader->row_rank > 0;
  }

  static bool holds_codes(const sized::Operand& operand) {
    return operand.dtype == DType::kI8 || operand.dtype == DType::kU8 || operand.dtype == DType::kI16;
  }

  bool widens_codes(int place) const {
    const auto* vector = std::get_if<sized::Vector>(&tasks_[place].instruction);
    return vector != nullptr && std::ranges::any_of(vector->inputs, holds_codes);
  }

  // Such floats may have to wait in memory for their reader's other inputs, so they are left for it to join first.
  bool only_widens_for_a_program(const sized::Vector& vector) const {
    if (vector.inputs.size() != 1 || !holds_codes(vector.inputs[0]) || vector.outputs.size() != 1) return false;
    const sized::Operand& out = vector.outputs[0];
    const auto is_program = [&](int place) { return std::holds_alternative<sized::Vector>(tasks_[place].instruction); };
    return out.dtype == DType::kF32 && schedule_.is_temporary(out.buffer) && readers_[out.buffer].size() == 1 &&
           is_program(*readers_[out.buffer].begin());
  }

  // Whether joining would store floats in place of 16-bit codes. It is tried again when the consumer has grown.
  bool trades_codes_for_floats(int producer, const sized::Vector& vector) const {
    const auto is_link = [&](const sized::Operand& input) {
      return input.dtype == DType::kI16 && input.buffer != isa::kNoBuffer && writers_[input.buffer].contains(producer);
    };
    const auto is_stored = [&](const sized::Operand& out) {
      return out.dtype == DType::kF32 && schedule_.is_temporary(out.buffer) && is_read_[out.buffer];
    };
    return std::ranges::any_of(vector.inputs, is_link) && std::ranges::any_of(vector.outputs, is_stored);
  }

  bool is_worth_joining(int producer, int consumer, const sized::Vector& vector) const {
    const auto parts = program_of(std::as_const(tasks_[producer].instruction));
    if (!parts || trades_codes_for_floats(producer, vector)) return false;
    // Codes that must be stored anyway are widened where they are used, so that no floats are stored beside them.
    const auto is_shared_link = [&](const sized::Operand& out) {
      const std::set<int>& readers = readers_[out.buffer];
      return readers.contains(consumer) &&
             (writers_[out.buffer].size() > 1 || (holds_codes(out) && readers.size() > 1));
    };
    if (std::ranges::any_of(parts->outputs, is_shared_link)) return false;
    if (!std::holds_alternative<sized::Vector>(tasks_[producer].instruction)) {
      return !only_feeds_a_reduction(vector) && !only_widens_for_a_program(vector);
    }
    // A single value is computed again for each block of its consumer, so it must not also be stored.
    const auto is_private = [&](const sized::Operand& out) {
      return schedule_.is_temporary(out.buffer) && readers_[out.buffer].size() == 1;
    };
    return element_count(parts->outputs[0].sizes) > 1 || element_count(vector.outputs[0].sizes) == 1 ||
           std::ranges::all_of(parts->outputs, [&](const sized::Operand& out) {
             return is_private(out) && readers_[out.buffer].contains(consumer);
           });
  }

  // The place of the joined task, if there is one.
  std::optional<int> join_a_producer(int consumer) {
    const auto* vector = std::get_if<sized::Vector>(&tasks_[consumer].instruction);
    if (vector == nullptr) return std::nullopt;
    std::set<int, std::greater<>> producers;
    for_each_access(tasks_[consumer], isa::Access::kRead, [&](const sized::Operand& operand) {
      if (!writers_[operand.buffer].empty()) producers.insert(*writers_[operand.buffer].rbegin());
    });
    std::vector<int> order(producers.begin(), producers.end());
    // Once the consumer is an epilogue, nothing more joins it from before.
    std::ranges::stable_partition(order, [&](int producer) { return widens_codes(producer); });
    for (const int producer : order) {
      // The consumer can move up to its last producer. An earlier one can move down if nothing between reads it.
      const bool moves_up = producer == *producers.begin();
      if (!moves_up && first_other_reader(producer, consumer) < consumer) continue;
      if (!is_worth_joining(producer, consumer, *vector)) continue;
      if (std::optional<sized::Instruction> joined = join_programs(tasks_[producer].instruction, *vector)) {
        replace(producer, consumer, moves_up ? producer : consumer, std::move(*joined));
        return moves_up ? producer : consumer;
      }
    }
    return std::nullopt;
  }

  void replace(int producer, int consumer, int place, sized::Instruction instruction) {
    Task joined{std::move(instruction), std::move(tasks_[producer].origins), std::move(tasks_[producer].computes)};
    std::ranges::copy(tasks_[consumer].computes, std::back_inserter(joined.computes));
    for (const int origin : tasks_[consumer].origins) {
      if (std::ranges::count(joined.origins, origin) == 0) joined.origins.push_back(origin);
    }
    for (const int half : {producer, consumer}) {
      leave(half);
      is_gone_[half] = half != place;
    }
    for_each_access(tasks_[consumer], isa::Access::kRead, [&](const sized::Operand& operand) {
      if (schedule_.is_temporary(operand.buffer) && writers_[operand.buffer].empty()) {
        is_read_[operand.buffer] = !readers_[operand.buffer].empty();
      }
    });
    tidy_program(joined.instruction, is_read_);
    tasks_[place] = std::move(joined);
    enter(place);
  }

  const Schedule& schedule_;
  std::vector<Task>& tasks_;
  std::vector<std::set<int>> writers_;  // Places, by buffer.
  std::vector<std::set<int>> readers_;
  std::vector<bool> is_read_;  // False once a link has lost its last reader.
  std::vector<bool> is_gone_;
};

}  // namespace

void fuse_programs(Schedule& schedule) {
  if (schedule.tasks.size() > 1) Fuser(schedule).run();
}

}  // namespace npu::compiler
