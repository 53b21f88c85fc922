// What a program asks of a chip, whichever chip that is: loop nests, and the values that flow between them.
#pragma once

#include <optional>
#include <span>

#include "device_model/isa/dtype.h"
#include "device_model/program/executable.h"
#include "device_model/timing/slide.h"

namespace npu::timing {

// Only the nest of a convolution or a pool has lines. Its rows are then the pixels of one line.
enum Axis : uint8_t { kBatch, kRows, kColumns, kDepth, kLines };
inline constexpr int kAxisCount = 5;
using Extents = std::array<int64_t, kAxisCount>;  // By Axis.
using Axes = uint8_t;                             // A bit for each Axis.
inline constexpr Extents kOnePoint{1, 1, 1, 1, 1};

constexpr Axes axis_bit(int axis) { return static_cast<Axes>(1U << axis); }

// The loops of a step whose every tile needs a box of each operand. A convolution's depth is its channels.
struct Nest {
  Extents sizes = kOnePoint;
  bool has_whole_rows = false;  // It reduces along the columns.
  std::optional<Slide> slide;
};

struct Access {
  // A channels-last image with no gaps.
  struct Image {
    int64_t offset = 0;
    int64_t lines = 0;
    int64_t width = 0;
    int64_t channels = 0;

    bool operator==(const Image&) const = default;
  };
  // In the step's nest, if it has one.
  struct Box {
    Axes axes = 0;
    double point_bytes = 0;  // For one position along each of those.
    bool is_windowed = false;
    std::optional<Axis> inner_axis;  // Along which its elements are neighbours in memory.
    std::optional<Image> image;
  };

  int value = 0;
  double size_bytes = 0;
  Axes axes = 0;  // Without boxes, a tile takes the share of the bytes that it covers of these.
  bool is_write = false;
  DType dtype = DType::kF32;  // In which the chip holds it.
  double run_bytes = 0;       // That lie side by side in DRAM. Zero for weights, which are laid out to suit the tiles.
  Box box;
  int use = 0;  // Among those of the instruction's work.
  // The instructions between the operand and the value, the nearest first. The DMA engine does their rearranging.
  std::vector<int> folded;
};

// One instruction. Its results are the points of batch, rows and columns.
struct Step {
  enum class Kind : uint8_t {
    kElementwise,
    kProduct,
    kAttention,  // Rows are queries, depth is keys, and there is one column.
  };

  Kind kind = Kind::kElementwise;
  int instruction = 0;
  const char* name = "";
  Extents sizes = kOnePoint;
  DType dtype = DType::kF32;  // Of the factors.
  int64_t taps = 1;           // A convolution's depth is this many runs of channels.
  int64_t key_width = 0;
  int64_t value_width = 0;
  double visible_share = 1;  // Of the scores.
  // The vector engine's work for each result, or for each score.
  double simple_ops = 0;
  double functions = 0;
  double multiply_adds = 0;
  std::vector<Access> accesses;
  std::optional<Nest> nest;
  DType result_dtype = DType::kF32;
};

struct Value {
  enum class Kind : uint8_t {
    kArgument,
    kWeight,
    kTemporary,
    kParameter,  // An argument that is the same for every row of a product: a bias, a scale, or quantised codes.
  };

  Kind kind = Kind::kArgument;
  double size_bytes = 0;
  bool is_state = false;  // An argument that is updated in place.
};

struct Workload {
  std::vector<Step> steps;
  std::vector<Value> values;
  double staged_bytes = 0;  // Of the inputs and outputs, which the host hands over at each call.
};

// The executable must be valid. Arguments with equal `addresses`, which may be left out, are the same memory.
// With `precision`, floats that are wider count as that type.
//
// What only suits the host is not work: packing, widening and transposing a product's factors or result, deriving
// constants, and Winograd's form of a convolution.
Workload describe(const Executable& executable, std::span<const uint64_t> addresses = {},
                  std::optional<DType> precision = {});

// As if each wider weight were stored in this many bits, and widened on its way into the engines.
Workload with_weight_bits(Workload workload, int bits);

}  // namespace npu::timing
