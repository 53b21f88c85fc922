#include "device_model/engines/matrix/stripes.h"

#include <unistd.h>

#include <chrono>
#include <cstring>
#include <map>
#include <utility>

#include "device_model/engines/dma/dma_engine.h"
#include "device_model/engines/host/scratch.h"
#include "device_model/engines/matrix/product/trusted_pairs.h"
#include "device_model/isa/codec.h"
#include "device_model/isa/facts.gen.h"

namespace npu {
namespace {

using isa::Operand;

// A stripe's lines share L2 with the weights, which every stripe reads again.
constexpr int64_t kHeldBytes = 320 << 10;
constexpr int64_t kMaxWeightBytes = 512 << 10;
// Fewer pixels do not repay the start of an instruction.
constexpr int64_t kMinStripePixels = 90;
// Threads of unequal speed need a few stripes each to end together.
constexpr int64_t kWantedStripes = 8;
// Less than this for each thread stays in its cache anyway.
constexpr int64_t kMinBytesPerThread = 256 << 10;
constexpr int64_t kMaxLines = 1 << 14;

// Threads share out the layers of a small image by channels, so each layer reads half its input from another core.
// With narrow weights and a large L2, it is cheaper for two threads to take half the image each, and all the weights.
// The limits on weights and on bytes are then looser, for an image of any size.
constexpr int64_t kMinHalvedPixels = 42;
constexpr int64_t kMinHalvedBytesPerThread = 64 << 10;
constexpr int64_t kLargeCacheBytes = 1 << 20;
bool has_large_cache() {
  static const bool has = sysconf(_SC_LEVEL2_CACHE_SIZE) >= kLargeCacheBytes;
  return has;
}
bool is_multiplied_narrow(DType weights) {
  return !is_float(weights) || (weights == DType::kBf16 && trusted_pair_kernels() != nullptr);
}

template <class Kind>
concept Convolves = std::same_as<Kind, isa::Convolution> || std::same_as<Kind, isa::IntegerConvolution> ||
                    std::same_as<Kind, isa::IntegerDepthwise>;

// Calls `use(fields)` if the instruction is a convolution.
template <class AnyInstruction, class Use>
void if_convolution(AnyInstruction& instruction, const Use& use) {
  std::visit(
      [&]<class Kind>(Kind& fields) {
        if constexpr (Convolves<std::remove_const_t<Kind>>) use(fields);
      },
      instruction);
}

int64_t row_axis(const Operand& matrices) { return matrices.rank() - 2; }
int64_t bytes_of(const Operand& operand) { return element_count(operand.sizes) * size_bytes(operand.dtype); }

// Whether a result is a channels-last image with no gaps.
bool is_dense_image(Operand out) {
  std::swap(out.sizes[0], out.sizes[row_axis(out)]);
  std::swap(out.strides[0], out.strides[row_axis(out)]);
  return out.is_contiguous();
}

// A fault must name its instruction, and an offset would count from the stripe's start.
bool can_cut(const isa::Instruction& instruction) {
  bool can = false;
  if_convolution(instruction, [&](const auto& fields) {
    const auto is_bound_to_whole = [](const isa::Step& step) {
      return can_fault(step.op, step.dtype) || step.op == VectorOp::kOffset;
    };
    const isa::WindowAxis& down = fields.window.y;
    const bool always_reads_image =
        down.source(0, down.size - 1) >= 0 && down.source(fields.out_height - 1, 0) < fields.image.sizes[1];
    can = fields.outputs.size() == 1 && is_dense_image(fields.outputs[0]) && always_reads_image &&
          fields.out_height <= kMaxLines && std::ranges::none_of(fields.epilogue, is_bound_to_whole) &&
          std::ranges::count(fields.inputs, isa::kNoBuffer, &Operand::buffer) == 0;
  });
  return can;
}

}  // namespace

bool Stripes::is_depthwise(const isa::Instruction& instruction) {
  const auto* convolution = std::get_if<isa::Convolution>(&instruction);
  return convolution != nullptr ? convolution->depthwise : std::holds_alternative<isa::IntegerDepthwise>(instruction);
}

bool Stripes::can_join(const isa::Instruction& producer, const isa::Instruction& consumer) {
  if (!can_cut(producer) || !can_cut(consumer)) return false;
  Operand result;
  if_convolution(producer, [&](const auto& fields) {
    const Operand& out = fields.outputs[0];
    const int64_t channels = element_count(out.sizes) / out.sizes[row_axis(out)];
    result = {
        out.buffer, out.dtype, out.offset, {fields.image.sizes[0], fields.out_height, fields.out_width, channels}};
  });
  bool can = false;
  if_convolution(consumer, [&](const auto& fields) {
    result.strides = fields.image.strides;
    // Only the depthwise layer may read lines twice, so that a thread always holds the same lines after a stripe.
    can = result == fields.image && result.is_contiguous() &&
          (is_depthwise(consumer) ? !is_depthwise(producer) : fields.window.y == isa::WindowAxis{});
  });
  return can;
}

class Stripes::Planner {
 public:
  explicit Planner(const std::vector<Layer>& layers) : layers_(layers) {}

  // `before` is the last stripe's work, or empty.
  std::vector<Piece> pieces(Lines wanted, std::span<const Piece> before) {
    std::vector<Piece> pieces(layers_.size());
    for (size_t index = layers_.size(); index-- > 0;) {
      Piece& piece = pieces[index];
      piece.held = wanted;
      if (!before.empty()) piece.kept = std::clamp<int64_t>(before[index].held.end - wanted.begin, 0, wanted.count());
      wanted.begin += piece.kept;
      if (wanted.count() == 0) break;
      piece.read = lines_read(layers_[index], wanted);
      piece.routine = routine(index, piece.read, wanted);
      wanted = piece.read;
    }
    return pieces;
  }

  // The most that a thread holds for stripes of this many lines.
  int64_t held_bytes(int64_t lines) const {
    int64_t bytes = 0;
    for (size_t index = layers_.size(); index-- > 1;) {
      const isa::WindowAxis& down = layers_[index].down;
      lines = std::min(down.source(lines - 1, down.size - 1) - down.source(0, 0) + 1, layers_[index - 1].height);
      bytes += lines * layers_[index - 1].line_bytes;
    }
    return bytes;
  }

 private:
  static Lines lines_read(const Layer& layer, Lines written) {
    return {std::max<int64_t>(layer.down.source(written.begin, 0), 0),
            std::min(layer.down.source(written.end - 1, layer.down.size - 1) + 1, layer.image.sizes[1])};
  }

  // The layer on a few lines of one image. Each operand starts a buffer of its own.
  std::shared_ptr<const Routine> routine(size_t index, Lines read, Lines written) {
    const int64_t padding = read.begin - layers_[index].down.source(written.begin, 0);
    std::shared_ptr<const Routine>& known = routines_[{index, padding, read.count(), written.count()}];
    if (known) return known;
    isa::Instruction part = layers_[index].instruction;
    if_convolution(part, [&](auto& fields) {
      fields.image.sizes[0] = 1;
      fields.image.sizes[1] = read.count();
      fields.window.y.padding = padding;
      fields.out_height = written.count();
      for (auto* operands : {&fields.outputs, &fields.inputs}) {
        for (Operand& each : *operands) each.sizes[row_axis(each)] = written.count() * fields.out_width;
      }
    });
    int64_t buffer = 0;
    isa::for_each_operand(part, [&](Operand& operand, isa::Access) {
      operand.buffer = buffer++;
      operand.offset = 0;
    });
    return known = std::make_shared<const Routine>(prepare(part));
  }

  const std::vector<Layer>& layers_;
  std::map<std::tuple<size_t, int64_t, int64_t, int64_t>, std::shared_ptr<const Routine>> routines_;
};

std::unique_ptr<const Stripes> Stripes::plan(std::span<const isa::Instruction> layers) {
  auto stripes = std::make_unique<Stripes>();
  int64_t weight_bytes = 0;
  bool may_halve = has_large_cache();
  for (const isa::Instruction& instruction : layers) {
    if_convolution(instruction, [&](const auto& fields) {
      const int64_t line_bytes = bytes_of(fields.outputs[0]) / (fields.image.sizes[0] * fields.out_height);
      stripes->layers_.push_back(
          {instruction, fields.image, fields.outputs[0], fields.window.y, fields.out_height, line_bytes});
      weight_bytes += bytes_of(fields.weights);
      may_halve &= is_depthwise(instruction) || is_multiplied_narrow(fields.weights.dtype);
    });
  }
  const Layer& last = stripes->layers_.back();
  const int64_t images = last.image.sizes[0];
  const int64_t pixels = last.out.sizes[row_axis(last.out)] / images;
  const int64_t fewest = may_halve && pixels >= kMinHalvedPixels ? 2 : 0;
  const int64_t most = std::min(last.height, std::max(pixels / kMinStripePixels, fewest));
  if (weight_bytes > (may_halve ? kLargeCacheBytes : kMaxWeightBytes) || most == 0) return nullptr;
  stripes->min_bytes_per_thread_ = may_halve ? kMinHalvedBytesPerThread : kMinBytesPerThread;
  Planner planner(stripes->layers_);
  int64_t count = std::min(most, ceil_div(kWantedStripes, images));
  while (count < most && planner.held_bytes(ceil_div(last.height, count)) > kHeldBytes) ++count;
  if (count * images % 2 != 0 && count < most) ++count;

  std::vector<int64_t> held_lines(layers.size());
  for (int64_t index = 0; index < count; ++index) {
    const Lines lines{last.height * index / count, last.height * (index + 1) / count};
    Stripe stripe{planner.pieces(lines, {})};
    if (index > 0) stripe.continued = planner.pieces(lines, stripes->stripes_.back().fresh);
    for (size_t layer = 0; layer < layers.size(); ++layer) {
      held_lines[layer] = std::max(held_lines[layer], stripe.fresh[layer].held.count());
    }
    stripes->stripes_.push_back(std::move(stripe));
  }
  for (size_t layer = 0; layer + 1 < layers.size(); ++layer) {
    stripes->layers_[layer].held_at_bytes = stripes->held_bytes_;
    stripes->held_bytes_ += round_up(held_lines[layer] * stripes->layers_[layer].line_bytes, 64);
  }
  return stripes;
}

void Stripes::run_piece(const EngineContext& context, size_t index, int64_t image, std::span<const Piece> pieces,
                        std::byte* held, std::byte* result) const {
  thread_local std::vector<std::byte*> starts;
  const Layer& layer = layers_[index];
  const Piece& piece = pieces[index];
  if (!piece.routine) return;
  const int64_t line = image * layer.height + piece.held.begin + piece.kept;
  starts.clear();
  if_convolution(layer.instruction, [&](const auto& fields) {
    isa::for_each_operand(layer.instruction, [&](const Operand& operand, isa::Access access) {
      std::byte*& start = starts.emplace_back(context.start(operand));
      const auto is_this = [&](const Operand& other) { return &other == &operand; };
      if (is_this(fields.image)) {
        const int64_t skipped = image * operand.strides[0] + piece.read.begin * operand.strides[1];
        start = index > 0 ? held + layers_[index - 1].held_at_bytes : start + skipped * size_bytes(operand.dtype);
      } else if (access == isa::Access::kWrite) {
        start = index + 1 < layers_.size() ? held + layer.held_at_bytes + piece.kept * layer.line_bytes
                                           : result + line * layer.line_bytes;
      } else if (std::ranges::any_of(fields.inputs, is_this)) {
        start += line * fields.out_width * operand.strides[row_axis(operand)] * size_bytes(operand.dtype);
      }
    });
  });
  (*piece.routine)({starts, ThreadPool::alone()});
}

bool Stripes::run(const EngineContext& context, std::array<double, kMaxLayers>* shares) const {
  const int64_t threads = context.pool.threads();
  const int64_t count = layers_[0].image.sizes[0] * std::ssize(stripes_);
  int64_t passed_bytes = 0;
  for (size_t index = 0; index + 1 < layers_.size(); ++index) passed_bytes += bytes_of(layers_[index].out);
  const bool is_balanced = 6 * round_up(count, threads) <= 7 * count;
  if (!is_balanced || passed_bytes < (threads > 1 ? threads * min_bytes_per_thread_ : kMinBytesPerThread)) return false;

  // The result may replace what later stripes still read. It then waits elsewhere until all are done.
  std::byte* const out = context.start(layers_.back().out);
  const int64_t out_bytes = bytes_of(layers_.back().out);
  bool overlaps = false;
  for (size_t index = 0; index < layers_.size(); ++index) {
    bool is_passed_on = index > 0;  // The image is the first operand.
    isa::for_each_operand(layers_[index].instruction, [&](const Operand& operand, isa::Access access) {
      if (std::exchange(is_passed_on, false) || access == isa::Access::kWrite) return;
      overlaps |= std::less()(context.start(operand), out + out_bytes) &&
                  std::less()(out, context.buffers[operand.buffer] + operand.end_bytes());
    });
  }
  if (overlaps && 2 * out_bytes > passed_bytes) return false;
  thread_local Scratch waiting;
  std::byte* const result = overlaps ? waiting.get<std::byte>(out_bytes) : out;

  using Clock = std::chrono::steady_clock;
  std::array<std::atomic<Clock::rep>, kMaxLayers> ticks{};
  static std::atomic<uint64_t> runs = 0;
  const uint64_t run = ++runs;
  context.pool.run(count, [&](int64_t task) {
    thread_local Scratch scratch;
    thread_local std::pair<uint64_t, int64_t> last_task;
    auto* const held = scratch.get<std::byte>(held_bytes_);
    const int64_t image = task / std::ssize(stripes_);
    const int64_t stripe = task % std::ssize(stripes_);
    const bool continues = std::exchange(last_task, {run, task}) == std::pair(run, task - 1) && stripe > 0;
    const std::vector<Piece>& pieces = continues ? stripes_[stripe].continued : stripes_[stripe].fresh;
    for (size_t index = 0; index < layers_.size(); ++index) {
      const Clock::time_point start = shares == nullptr ? Clock::time_point() : Clock::now();
      if (const Piece& piece = pieces[index]; piece.kept > 0) {
        const int64_t dropped = piece.held.begin - stripes_[stripe - 1].fresh[index].held.begin;
        std::byte* const lines = held + layers_[index].held_at_bytes;
        std::memmove(lines, lines + dropped * layers_[index].line_bytes, piece.kept * layers_[index].line_bytes);
      }
      run_piece(context, index, image, pieces, held, result);
      if (shares != nullptr) ticks[index] += (Clock::now() - start).count() + 1;
    }
  });
  if (overlaps) copy_bytes(out, result, out_bytes, context.pool);
  for (size_t index = 0; shares != nullptr && index < kMaxLayers; ++index) {
    (*shares)[index] = static_cast<double>(ticks[index]) / static_cast<double>(ticks[0] + ticks[1] + ticks[2]);
  }
  return true;
}

}  // namespace npu
