#include "device_model/machine/loaded_program.h"

#include <chrono>
#include <cmath>
#include <cstring>

#include "device_model/isa/codec.h"
#include "device_model/machine/striping.h"

namespace npu {
namespace {

std::vector<isa::Operand> indices_of(const isa::Instruction& instruction) {
  return std::visit(
      [](const auto& kind) -> std::vector<isa::Operand> {
        if constexpr (requires { kind.indices; }) return kind.indices;
        return {};
      },
      instruction);
}

int64_t spanned_bytes(const isa::Operand& operand) {
  return span_elements(operand.sizes, operand.strides) * size_bytes(operand.dtype);
}

void add_seconds(std::byte* unaligned, double seconds) {
  double total = 0;
  std::memcpy(&total, unaligned, sizeof total);
  total += seconds;
  std::memcpy(unaligned, &total, sizeof total);
}

}  // namespace

LoadedProgram::LoadedProgram(const Program& program)
    : named_{.origins = program.origins, .requirements = program.requirements, .sources = program.sources} {
  for (const Argument& argument : program.arguments) buffers_.push_back({argument});
  buffers_.push_back({{Argument::Kind::kWrite, program.arena_bytes}});
  for (const Buffer& buffer : buffers_) {
    const auto [kind, size] = buffer.argument;
    if (size < 0 || size > (kind == Argument::Kind::kImmediate ? 8 : AddressSpace::kMaxRegionBytes)) {
      throw Fault(FaultKind::kMalformedProgram, "a buffer cannot have " + std::to_string(size) + " bytes");
    }
  }
  const std::vector<isa::Instruction> instructions = isa::decode(program.words);
  for (const isa::Instruction& instruction : instructions) {
    check_operands(instruction);
    steps_.push_back({prepare(instruction), isa::name_of(instruction), indices_of(instruction), index_log_bytes_});
    if (const auto* jump = std::get_if<isa::Jump>(&instruction)) {
      const int64_t target = std::ssize(steps_) - 1 + jump->distance;
      if (target < 0 || target > std::ssize(instructions)) isa::malformed("a jump leaves its program");
      steps_.back().jump = *jump;
    }
    for (const isa::Operand& indices : steps_.back().indices) index_log_bytes_ += spanned_bytes(indices);
  }
  stripes_ = find_stripes(instructions, std::ssize(program.arguments));
  early_steps_ = std::ranges::find_if(steps_, [](const Step& step) { return step.jump.has_value(); }) - steps_.begin();
  for (const Buffer& buffer : std::span(buffers_).first(program.arguments.size())) {
    if (buffer.argument.kind == Argument::Kind::kWrite)
      early_steps_ = std::min(early_steps_, buffer.first_user.value_or(SIZE_MAX));
  }
}

void LoadedProgram::check_operands(const isa::Instruction& instruction) {
  isa::for_each_operand(instruction, [&](const isa::Operand& operand, isa::Access access) {
    if (operand.buffer == isa::kNoBuffer) return;
    const auto fail = [&](const char* problem) {
      throw Fault(FaultKind::kMalformedProgram, "instruction " + std::to_string(steps_.size()) + " (" +
                                                    isa::name_of(instruction) + ") " + problem + " buffer " +
                                                    std::to_string(operand.buffer));
    };
    if (operand.buffer < 0 || operand.buffer >= std::ssize(buffers_)) fail("names the missing");
    Buffer& buffer = buffers_[operand.buffer];
    if (operand.end_bytes() > buffer.argument.size_bytes) fail("passes the end of");
    if (access == isa::Access::kWrite && buffer.argument.kind != Argument::Kind::kWrite) fail("writes the read-only");
    buffer.alignment_bytes = std::max(buffer.alignment_bytes, size_bytes(operand.dtype));
    if (!buffer.first_user) buffer.first_user = steps_.size();
  });
}

Fault LoadedProgram::blame(const Fault& fault, size_t instruction) const {
  if (instruction >= steps_.size()) return fault;
  const std::string origin = instruction < named_.origins.size() ? named_.describe(instruction) : "a program";
  return {fault.kind(), std::string(fault.what()) + ", in " + origin + " (instruction " + std::to_string(instruction) +
                            ", " + steps_[instruction].name + ")"};
}

std::byte* LoadedProgram::bind(size_t buffer, uint64_t& word, const AddressSpace& memory) const {
  const auto [kind, size] = buffers_[buffer].argument;
  if (kind == Argument::Kind::kImmediate) return reinterpret_cast<std::byte*>(&word);
  if (size == 0) return nullptr;
  std::byte* start =
      memory.translate(word, size, kind == Argument::Kind::kWrite ? isa::Access::kWrite : isa::Access::kRead);
  if ((reinterpret_cast<uintptr_t>(start) & (buffers_[buffer].alignment_bytes - 1)) != 0) {
    throw Fault(FaultKind::kPageFault, "buffer " + std::to_string(buffer) + " is not aligned for its elements");
  }
  return start;
}

void LoadedProgram::allow_jump_back(int64_t count, const RunOptions& options) {
  if (options.is_cancelled && options.is_cancelled()) throw Fault(FaultKind::kCancelled, "a loop was cancelled");
  if (count <= kMaxJumpsBack) return;
  throw Fault(FaultKind::kWatchdog,
              "watchdog: the loops of a launch made over " + std::to_string(kMaxJumpsBack) + " passes");
}

size_t LoadedProgram::start_early(std::span<uint64_t> words, std::byte* arena, const AddressSpace& memory,
                                  ThreadPool& pool, const std::function<bool()>& may_go_on) const {
  std::vector<std::byte*> pointers(words.size());
  for (size_t index = 0; index < words.size(); ++index) {
    if (argument(index).kind != Argument::Kind::kWrite) pointers[index] = bind(index, words[index], memory);
  }
  pointers.back() = arena;
  const EngineContext context{pointers, pool};
  size_t index = 0;
  while (index < early_steps_ && may_go_on()) {
    const Stripes* const stripes = stripes_[index].get();
    if (stripes != nullptr && index + stripes->layer_count() > early_steps_) break;
    if (stripes != nullptr && stripes->run(context, nullptr)) {
      index += stripes->layer_count();
    } else {
      steps_[index++].routine(context);
    }
  }
  return index;
}

void LoadedProgram::run(std::span<uint64_t> words, const AddressSpace& memory, ThreadPool& pool,
                        const RunOptions& options) const {
  if (words.size() != buffers_.size()) {
    throw Fault(FaultKind::kMalformedCommand, "a launch binds " + std::to_string(words.size()) +
                                                  " buffers, but its program has " + std::to_string(buffers_.size()));
  }
  thread_local std::vector<std::byte*> pointers;
  pointers.resize(words.size());
  for (size_t index = 0; index < words.size(); ++index) {
    try {
      pointers[index] = bind(index, words[index], memory);
    } catch (const Fault& fault) {
      throw blame(fault, buffers_[index].first_user.value_or(0));
    }
  }
  if (options.progress.instructions > 0) pointers.back() = options.progress.arena;

  using Clock = std::chrono::steady_clock;
  const EngineContext context{pointers, pool};
  const bool is_watched = options.watchdog.count() > 0;
  const Clock::time_point deadline = is_watched ? Clock::now() + options.watchdog : Clock::time_point();
  if (options.seconds != nullptr) std::fill_n(options.seconds, steps_.size() * sizeof(double), std::byte{0});
  // The seconds of NaN say which instructions a fault kept from ending.
  const auto stop = [&](const Fault& fault, size_t index, size_t first_untimed) {
    for (size_t step = first_untimed; options.seconds != nullptr && step < steps_.size(); ++step) {
      add_seconds(options.seconds + step * sizeof(double), NAN);
    }
    return blame(fault, index);
  };
  int64_t jumps_back = 0;
  for (size_t index = options.progress.instructions; index < steps_.size();) {
    if (options.index_log != nullptr) {
      std::byte* log = options.index_log + steps_[index].log_offset_bytes;
      for (const isa::Operand& indices : steps_[index].indices) {
        std::memmove(log, context.start(indices), spanned_bytes(indices));
        log += spanned_bytes(indices);
      }
    }
    const Clock::time_point start = options.seconds != nullptr ? Clock::now() : Clock::time_point();
    std::array<double, Stripes::kMaxLayers> shares{1};
    size_t count = 1;
    size_t next = index + 1;
    try {
      const Stripes* const stripes = stripes_[index].get();
      if (stripes != nullptr && stripes->run(context, options.seconds != nullptr ? &shares : nullptr)) {
        count = stripes->layer_count();
        next = index + count;
      } else if (const std::optional<isa::Jump>& jump = steps_[index].jump) {
        if (!jump->condition || *context.start<uint8_t>(*jump->condition) == 0) next = index + jump->distance;
        if (next <= index) allow_jump_back(++jumps_back, options);
      } else {
        steps_[index].routine(context);
      }
    } catch (const Fault& fault) {
      throw stop(fault, index, index);
    } catch (const std::exception& error) {
      throw stop({FaultKind::kEngineFault, std::string("engine fault: ") + error.what()}, index, index);
    }
    if (options.seconds != nullptr) {
      const double elapsed = std::chrono::duration<double>(Clock::now() - start).count();
      for (size_t layer = 0; layer < count; ++layer) {
        add_seconds(options.seconds + (index + layer) * sizeof elapsed, shares[layer] * elapsed);
      }
    }
    if (is_watched && Clock::now() > deadline) {
      const std::string limit = std::to_string(options.watchdog.count());
      throw stop({FaultKind::kWatchdog, "watchdog: a launch ran for more than " + limit + " ms"}, index, next);
    }
    index = next;
  }
}

}  // namespace npu
