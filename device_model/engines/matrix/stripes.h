// A depthwise convolution and its neighbours, run together on one stripe of the image after another. The wide tensors
// between them then stay in a core's cache, and the threads meet once. Each stripe is computed by ordinary
// instructions, so the bits are the same.
#pragma once

#include <array>
#include <memory>

#include "device_model/engines/engine.h"

namespace npu {

class Stripes {
 public:
  static constexpr size_t kMaxLayers = 3;

  static bool is_depthwise(const isa::Instruction& instruction);
  // Whether `consumer` is a convolution whose image is all that the convolution `producer` writes.
  static bool can_join(const isa::Instruction& producer, const isa::Instruction& consumer);
  // `layers` are two or three that can be joined: a depthwise one, and what comes before it or after. What they pass
  // to each other is never written to its buffer. Null if stripes would not pay.
  static std::unique_ptr<const Stripes> plan(std::span<const isa::Instruction> layers);

  size_t layer_count() const { return layers_.size(); }
  // False, with nothing done, if the layers are better run one after another. `shares` may be null, or receives each
  // layer's share of the time.
  bool run(const EngineContext& context, std::array<double, kMaxLayers>* shares) const;

 private:
  struct Layer {
    isa::Instruction instruction;
    isa::Operand image;
    isa::Operand out;
    isa::WindowAxis down;
    int64_t height = 0;  // Of the result, as the next is.
    int64_t line_bytes = 0;
    int64_t held_at_bytes = 0;  // Where its lines lie in a thread's memory.
  };
  struct Lines {
    int64_t begin = 0;
    int64_t end = 0;
    int64_t count() const { return end - begin; }
  };
  // One layer's work for one stripe.
  struct Piece {
    std::shared_ptr<const Routine> routine;  // Null if it has nothing to compute.
    Lines read;
    Lines held;
    int64_t kept = 0;  // The first lines that it holds are left from the last stripe.
  };
  // For a thread that starts at this stripe, and for one that has just done the stripe before.
  struct Stripe {
    std::vector<Piece> fresh;
    std::vector<Piece> continued;
  };
  class Planner;

  void run_piece(const EngineContext& context, size_t index, int64_t image, std::span<const Piece> pieces,
                 std::byte* held, std::byte* result) const;

  std::vector<Layer> layers_;
  std::vector<Stripe> stripes_;  // Of one image.
  int64_t held_bytes_ = 0;
  int64_t min_bytes_per_thread_ = 0;
};

}  // namespace npu
