// Resizing sequences, images and volumes, one axis after another, with the gradients of that.
#include "compiler/ir/gradient.h"
#include "compiler/ops/axes.h"
#include "compiler/ops/families.h"
#include "compiler/ops/nn/cubic.h"

namespace npu::compiler {
namespace {

// One spatial axis to resize.
struct Resize {
  int64_t axis;
  int64_t from;
  int64_t to;
  double scale;  // What the caller derived `to` from, or 0.
  bool aligns_corners;

  // Source elements for each result element, rounded as the CPU rounds it.
  double step(DType dtype) const {
    double exact = scale > 0 ? 1 / scale : static_cast<double>(from) / static_cast<double>(to);
    if (aligns_corners) exact = to > 1 ? static_cast<double>(from - 1) / static_cast<double>(to - 1) : 0;
    return dtype == DType::kF64 ? exact : static_cast<float>(exact);
  }
  // Some of the CPU's kernels ignore the scale at sizes that are the same or double, and some do not.
  void require_plain_scale() const {
    NPU_SUPPORTS(scale <= 0 || scale * static_cast<double>(from) == static_cast<double>(to), "the scale ", scale,
                 " disagrees with the sizes");
  }
  Value indices(Value x, DType dtype) const { return convert(iota(x.graph(), to), dtype); }
  // Where in the source each result element's centre lies.
  Value centres(Value x) const {
    const Value index = indices(x, x.dtype());
    return aligns_corners ? index * step(x.dtype()) : (index + 0.5) * step(x.dtype()) - 0.5;
  }
  Value take(Value x, Value index) const {
    return take_along(x, axis, clamped(index, 0, static_cast<double>(from - 1)));
  }
  Value aligned(Value weights, Value x) const { return with_trailing_axes(weights, x.rank() - 1 - axis); }
};

Value repeat_each(Value x, const Resize& resize) {
  resize.require_plain_scale();
  Shape repeated = x.shape();
  repeated.insert(repeated.begin() + resize.axis + 1, resize.to / resize.from);
  Shape shape = x.shape();
  shape[resize.axis] = resize.to;
  return reshape(broadcast(unsqueeze(x, resize.axis + 1), repeated), shape);
}

template <bool FromCentres>
Value nearest(Value x, const Resize& resize) {
  if (resize.to == resize.from || resize.to == 2 * resize.from) return repeat_each(x, resize);
  const auto places = [&](auto number, int64_t index) {
    return static_cast<int64_t>(static_cast<decltype(number)>((index + (FromCentres ? 0.5 : 0)) * number));
  };
  for (int64_t index = 0; x.dtype() == DType::kF64 && index < std::min<int64_t>(resize.to, 1 << 24); ++index) {
    NPU_SUPPORTS(places(resize.step(DType::kF64), index) == places(static_cast<float>(resize.step(DType::kF32)), index),
                 "the CPU's kernels round these f64 positions in different ways");
  }
  const Value index = resize.indices(x, DType::kF32);
  return resize.take(x, convert((FromCentres ? index + 0.5 : index) * resize.step(DType::kF32), DType::kI64));
}

Value linear(Value x, const Resize& resize) {
  if (resize.to == resize.from) return repeat_each(x, resize);
  const Value place = maximum(resize.centres(x), 0);
  const Value below = minimum(convert(place, DType::kI64), static_cast<double>(resize.from - 1));
  const Value share = resize.aligned(clamped(place - convert(below, x.dtype()), 0, 1), x);
  return resize.take(x, below) * (1 - share) + resize.take(x, below + 1) * share;
}

Value cubic(Value x, const Resize& resize) {
  if (resize.to == resize.from) return repeat_each(x, resize);
  const Value place = resize.centres(x);
  const Value below = minimum(map(VectorOp::kFloor, {place}), static_cast<double>(resize.from - 1));
  std::optional<Value> sum;
  double offset = -1;
  for (const Value weight : cubic_weights(clamped(place - below, 0, 1))) {
    const Value term = resize.take(x, convert(below, DType::kI64) + offset++) * resize.aligned(weight, x);
    sum = sum ? *sum + term : term;
  }
  return *sum;
}

// The filter widens with the step when shrinking. `Radius` is 1 for a triangle and 2 for a cubic.
template <int Radius>
Value antialiased(Value x, const Resize& resize) {
  if (resize.to == resize.from) return repeat_each(x, resize);
  const double step = resize.step(x.dtype());
  const double width = std::max(step, 1.0);
  const Value centre = unsqueeze((resize.indices(x, x.dtype()) + 0.5) * step, 1);
  const auto bound = [&](double side) {
    return clamped(convert(centre + (side * Radius * width + 0.5), DType::kI64), 0, static_cast<double>(resize.from));
  };
  const auto taps = static_cast<int64_t>(std::min(2 * std::ceil(Radius * width) + 1, static_cast<double>(resize.from)));
  const Value index = bound(-1) + iota(x.graph(), taps);
  const Value distance = magnitude((convert(index, x.dtype()) - centre + 0.5) / width);
  Value weights =
      Radius == 1 ? 1 - distance : select(less(distance, 1), near_cubic(distance, -0.5), far_cubic(distance, -0.5));
  const Value counts = both(less(index, bound(1)), less(distance, Radius));
  weights = zero_unless(counts, weights);
  const Value total = sum_over(weights, {1});
  weights = weights / replaced_if(equal(total, 0), 1, total);
  const Value terms = zero_unless(resize.aligned(counts, x), resize.take(x, index) * resize.aligned(weights, x));
  return pick(sum_over(terms, {resize.axis + 1}), resize.axis + 1, 0);
}

struct Method {
  Value (*along_axis)(Value, const Resize&);
  bool interpolates;  // If so it takes `align_corners`, before the scales.
  int64_t rank;

  // The output size is argument 1, and the other settings start at `first`.
  Value operator()(const Call& call, size_t first, Value x) const {
    const Shape sizes = call.sizes(1);
    NPU_CHECK(std::ssize(sizes) == rank && x.rank() == rank + 2 && x.size(1) > 0, "expected a non-empty ", rank + 2,
              "-D input and ", rank, " output sizes, but got ", to_string(x.shape()), " and ", to_string(sizes));
    // The innermost axis moves single elements, so it goes when there are fewest: after the axes that shrink, and
    // before those that grow.
    Dims order;
    for (int64_t axis = rank - 1; axis >= 0; --axis) {
      order.insert(sizes[axis].example() < x.size(2 + axis).example() ? order.begin() : order.end(), axis);
    }
    for (const int64_t axis : order) {
      NPU_CHECK(x.size(2 + axis) > 0 && sizes[axis] > 0, "Input and output sizes should be greater than 0, but got ",
                to_string(x.shape()), " and ", to_string(sizes));
      const size_t scale = first + axis + (interpolates ? 1 : 0);
      const bool aligns = interpolates && call.flag(first);
      x = along_axis(x, {2 + axis, x.size(2 + axis).fixed(), sizes[axis].fixed(),
                         call.has(scale) && !aligns ? call.number(scale) : 0, aligns});
    }
    return x;
  }
};

}  // namespace

void add_resampling_ops(OpTable& table) {
  const auto resizing = [&](const std::string& name, Method method) {
    const OpKind kind = method.rank == 1 ? OpKind::kContiguous : OpKind::kImage;
    define(table, {name}, kind, [=](const Call& call) {
      const Value self = call.tensor(0);
      NPU_SUPPORTS(self.dtype() != DType::kU8 || !method.interpolates, "the CPU resizes bytes in fixed point");
      if (self.dtype() != DType::kU8) require_float(self);
      return convert(method(call, 2, method.interpolates ? widen(self) : self), self.dtype());
    });
    define(table, {name + "_backward"}, kind, [=](const Call& call) {
      const Value grad = require_float(call.tensor(0));
      return convert(adjoint([&](Value x) { return method(call, 3, x); }, call.sizes(2), widen(grad)), grad.dtype());
    });
  };
  for (const int64_t rank : {1, 2, 3}) {
    const std::string axes = std::to_string(rank) + 'd';
    resizing("upsample_nearest" + axes, {nearest<false>, false, rank});
    resizing("_upsample_nearest_exact" + axes, {nearest<true>, false, rank});
  }
  resizing("upsample_linear1d", {linear, true, 1});
  resizing("upsample_bilinear2d", {linear, true, 2});
  resizing("upsample_trilinear3d", {linear, true, 3});
  resizing("upsample_bicubic2d", {cubic, true, 2});
  resizing("_upsample_bilinear2d_aa", {antialiased<1>, true, 2});
  resizing("_upsample_bicubic2d_aa", {antialiased<2>, true, 2});
}

}  // namespace npu::compiler
