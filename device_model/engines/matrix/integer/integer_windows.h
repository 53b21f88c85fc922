#pragma once

#include "device_model/engines/engine.h"
#include "device_model/engines/host/scratch.h"
#include "device_model/engines/host/simd/byte_kernels.h"

namespace npu {

// The left matrix of an integer_convolution: a row for each window of the image. A segment of a row is a line of its
// window if that is one run of memory, and otherwise a tap.
class IntegerWindows {
 public:
  explicit IntegerWindows(const isa::IntegerConvolution& instruction);

  // Some rows of one group.
  struct Range {
    int64_t group;
    int64_t first;
    int64_t count;
  };

  // Whether point() serves, since every segment is whole quads.
  bool can_point() const { return segment_bytes_ % 4 == 0; }
  // Finds the rows in the image. Only segments that are partly padding are copied, to `memory`, which has the table
  // too.
  simd::ByteRows point(const EngineContext& context, const Range& range, Scratch& memory) const;
  // Writes each row in one piece, and perhaps up to kSlackBytes of anything after it.
  static constexpr int64_t kSlackBytes = 32;
  void copy(const EngineContext& context, const Range& range, uint8_t* to, int64_t stride_bytes) const;

 private:
  // Neighbouring rows of one line of the output, whose segment is wholly inside the image or wholly padding.
  struct Run {
    int64_t segment;
    int64_t row;  // Within the range.
    int64_t count;
    const uint8_t* first;
    int64_t step_bytes;
  };

  // Calls `whole(run)` and `partial(segment, row, line, x)`, for the segments of each row in order.
  template <class Whole, class Partial>
  void walk(const EngineContext& context, const Range& range, const Whole& whole, const Partial& partial) const;
  void copy_partial(const uint8_t* line, int64_t x, uint8_t* to) const;

  isa::Operand image_;
  isa::Window window_;
  int64_t out_height_;
  int64_t out_width_;
  int64_t channels_;  // Of one group.
  int64_t segment_taps_;
  int64_t segment_bytes_;
  int64_t image_bytes_;
  std::vector<uint8_t> padding_;  // One segment of it.
};

}  // namespace npu
