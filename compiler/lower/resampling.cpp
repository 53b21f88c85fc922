// Resizing sequences and images, by the nearest element or linearly.
#include "compiler/lower/axes.h"
#include "compiler/lower/families.h"
#include "compiler/lower/formulas.h"

namespace npu::compiler {
namespace {

// One spatial axis to resize.
struct Resize {
  int64_t axis;
  int64_t from;
  int64_t to;
  double scale;  // What the caller derived `to` from, or 0.

  // Source elements for each result element, rounded as the CPU rounds it.
  double step(DType dtype) const {
    const double exact = scale > 0 ? 1 / scale : static_cast<double>(from) / static_cast<double>(to);
    return dtype == DType::kF64 ? exact : static_cast<float>(exact);
  }
};

// The output size is argument 1, and the scales start at `first_scale`.
std::vector<Resize> resizes(const Call& call, int64_t rank, size_t first_scale) {
  const Value self = call.tensor(0);
  const Dims sizes = call.integers(1);
  NPU_CHECK(std::ssize(sizes) == rank && self.rank() == rank + 2 && self.size(1) > 0, "expected a non-empty ", rank + 2,
            "-D input and ", rank, " output sizes, but got ", to_string(self.shape()), " and ", to_string(sizes));
  std::vector<Resize> all;
  for (int64_t axis = 0; axis < rank; ++axis) {
    NPU_CHECK(self.size(2 + axis) > 0 && sizes[axis] > 0, "Input and output sizes should be greater than 0, but got ",
              to_string(self.shape()), " and ", to_string(sizes));
    all.push_back({2 + axis, self.size(2 + axis), sizes[axis],
                   call.has(first_scale + axis) ? call.number(first_scale + axis) : 0});
  }
  return all;
}

Value nearest(Value x, const Resize& resize) {
  const auto& [axis, from, to, scale] = resize;
  if (to == from || to == 2 * from) {
    // Some of the CPU's kernels ignore the scale at these sizes and some do not.
    NPU_SUPPORTS(scale <= 0 || scale == (to == from ? 1 : 2), "the scale ", scale, " disagrees with the sizes");
    if (to == from) return x;
    Dims doubled = x.shape();
    doubled.insert(doubled.begin() + axis + 1, 2);
    Dims shape = x.shape();
    shape[axis] = to;
    return reshape(broadcast(unsqueeze(x, axis + 1), doubled), shape);
  }
  NPU_SUPPORTS(x.dtype() != DType::kF64, "the CPU's kernels round f64 positions in different ways");
  const Value place = convert(iota(x.graph(), to), DType::kF32) * resize.step(DType::kF32);
  return take_along(x, axis, minimum(convert(place, DType::kI64), from - 1));
}

Value linear(Value x, const Resize& resize, bool align_corners) {
  const auto& [axis, from, to, scale] = resize;
  if (to == from) {
    NPU_SUPPORTS(scale <= 0 || scale == 1, "the scale ", scale, " disagrees with the sizes");
    return x;
  }
  const Value index = convert(iota(x.graph(), to), x.dtype());
  const Value place = align_corners ? index * (to > 1 ? static_cast<double>(from - 1) / static_cast<double>(to - 1) : 0)
                                    : maximum((index + 0.5) * resize.step(x.dtype()) - 0.5, 0);
  const Value below = minimum(convert(place, DType::kI64), from - 1);
  const Value share = with_trailing_axes(clamped(place - convert(below, x.dtype()), 0, 1), x.rank() - 1 - axis);
  return take_along(x, axis, below) * (1 - share) + take_along(x, axis, minimum(below + 1, from - 1)) * share;
}

Value upsample_nearest(const Call& call, int64_t rank) {
  Value x = call.tensor(0);
  if (x.dtype() != DType::kU8) require_float(x);
  const std::vector<Resize> all = resizes(call, rank, 2);
  // The innermost axis moves single elements, so it goes first, while there are fewest.
  for (auto resize = all.rbegin(); resize != all.rend(); ++resize) x = nearest(x, *resize);
  return x;
}

Value upsample_linear(const Call& call, int64_t rank) {
  const Value self = call.tensor(0);
  NPU_SUPPORTS(self.dtype() != DType::kU8, "the CPU resizes bytes in fixed point");
  Value x = widen(require_float(self));
  const std::vector<Resize> all = resizes(call, rank, 3);
  for (auto resize = all.rbegin(); resize != all.rend(); ++resize) x = linear(x, *resize, call.flag(2));
  return convert(x, self.dtype());
}

}  // namespace

void add_resampling_ops(OpTable& table) {
  define(table, {"upsample_nearest1d"}, OpKind::kContiguous,
         [](const Call& call) { return upsample_nearest(call, 1); });
  define(table, {"upsample_nearest2d"}, OpKind::kImage, [](const Call& call) { return upsample_nearest(call, 2); });
  define(table, {"upsample_linear1d"}, OpKind::kContiguous, [](const Call& call) { return upsample_linear(call, 1); });
  define(table, {"upsample_bilinear2d"}, OpKind::kImage, [](const Call& call) { return upsample_linear(call, 2); });
}

}  // namespace npu::compiler
