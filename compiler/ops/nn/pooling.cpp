// Maximum and average pooling in two and three dimensions, with their gradients. The pool instruction takes regular
// windows on images and volumes of a matrix type, and gathers do the rest.
#include "compiler/ir/gradient.h"
#include "compiler/ops/axes.h"
#include "compiler/ops/families.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/nn/window.h"

namespace npu::compiler {
namespace {

// `self` as [N, C, ...], with `rank` spatial axes. It may come without the batch axis.
Value batched(Value self, int64_t rank) {
  NPU_CHECK(self.rank() == rank + 1 || self.rank() == rank + 2, "Expected ", rank + 1, "D or ", rank + 2,
            "D (batch mode) tensor for input, but got ", to_string(self.shape()));
  const Value image = self.rank() == rank + 1 ? unsqueeze(self, 0) : self;
  NPU_CHECK(element_count(spatial_shape(image)) > 0,
            "Expected input to have non-zero size for non-batch dimensions, but got ", to_string(self.shape()));
  return image;
}

Value batched_like(Value self, Value image) { return self.rank() < image.rank() ? pick(image, 0, 0) : image; }

// What each result covers along one axis. Both are [count, taps].
struct Bins {
  Value index;
  Value is_inside;

  static Bins between(Value index, Value end, Size size) {
    return {clamped(index, 0, size - 1), both(at_most(0, index), less(index, end))};
  }
  static Bins regular(Graph& graph, const isa::WindowAxis& window, Size size, Size count) {
    const Value start = unsqueeze(iota(graph, count), 1) * window.stride - window.padding;
    return between(start + iota(graph, window.size) * window.dilation, constant(graph, size, DType::kI64), size);
  }
  // These differ in length and overlap unless `count` divides `size`.
  static Bins adaptive(Graph& graph, Size size, Size count) {
    const Value scaled_bin = unsqueeze(iota(graph, count), 1) * size;
    const Size longest = divides(count, size) ? size / count : std::min(size, ceil_div(size, count) + 1);
    return between(scaled_bin / count + iota(graph, longest), (scaled_bin + (size + count - 1)) / count, size);
  }
};

// An image and the windows over it, from the arguments (input, kernel_size, stride, padding) from `first` on.
struct Pooling {
  Value image;
  Windows windows;
  Shape counts;

  Pooling(const Call& call, size_t first, const Dims& dilation, bool ceil_mode)
      : image(batched(call.tensor(first), std::ssize(dilation))) {
    NPU_CHECK(image.size(1) > 0, "Expected input to have non-zero size for non-batch dimensions, but got ",
              to_string(call.tensor(first).shape()));
    require_not_bool(image.dtype());
    const int64_t rank = std::ssize(dilation);
    const Dims size = per_axis(call, first + 1, rank, "kernel_size");
    const Dims stride = call.integers(first + 2).empty() ? size : per_axis(call, first + 2, rank, "stride");
    const Dims padding = per_axis(call, first + 3, rank, "padding");
    NPU_CHECK(std::ranges::equal(padding, size, [](int64_t pad, int64_t taps) { return pad <= taps / 2; }),
              "pad should be at most half of kernel size, but got pad=", to_string(padding),
              " and kernel_size=", to_string(size));
    windows = make_windows(size, stride, padding, dilation);
    counts = window_counts(windows, spatial_shape(image), ceil_mode);
  }

  Bins bins(int64_t axis) const {
    return Bins::regular(image.graph(), windows[axis], image.size(2 + axis), counts[axis]);
  }
};

// The greatest of each window, and the flat position of its first occurrence or else of the last NaN.
Results locate_maxima(Value self, Value image, const std::function<Bins(int64_t)>& bins_of) {
  Value x = widen(image);
  Value position = constant(x.graph(), 0, DType::kI64);
  Value is_inside = constant(x.graph(), true, DType::kBool);
  Dims taps;
  for (int64_t axis = 0; axis < image.rank() - 2; ++axis) {
    const Bins bins = bins_of(axis);
    x = take_along(x, 2 + 2 * axis, bins.index);
    position = with_trailing_axes(position, 2) * image.size(2 + axis) + bins.index;
    is_inside = both(with_trailing_axes(is_inside, 2), bins.is_inside);
    taps.push_back(3 + 2 * axis);
  }
  const Value lowest = is_float(x.dtype()) ? constant_like(x, -INFINITY) : constant(x.graph(), INT64_MIN, x.dtype());
  const Value best = reduce(kReduceMax, select(is_inside, x, lowest), taps);
  const Value first = select(both(is_inside, equal(x, best)), position, constant(x.graph(), INT64_MAX, DType::kI64));
  const Value last_nan = replaced_if(negation(both(is_inside, is_nan(x))), -1, position);
  const Value where = select(is_nan(best), reduce(kReduceMax, last_nan, taps), reduce(kReduceMin, first, taps));
  Shape shape{image.size(0), image.size(1)};
  for (const int64_t axis : taps) shape.push_back(x.size(axis - 1));
  return {batched_like(self, reshape(convert(best, image.dtype()), shape)), batched_like(self, reshape(where, shape))};
}

// Each plane of a volume is pooled as an image, which gives [N, C, planes, places].
Value pool_planes(PoolKind kind, Value image, const Windows& windows, const Shape& counts) {
  const Shape shape = image.shape();
  const Value planes = reshape(transpose(image, 1, 2), {shape[0] * shape[2], shape[1], shape[3], shape[4]});
  const Value pooled = pool(kind, planes, {windows[1], windows[2]}, counts[1], counts[2]);
  return transpose(reshape(pooled, {shape[0], shape[2], shape[1], counts[1] * counts[2]}), 1, 2);
}

// And then each line through the planes.
Value pool_lines(PoolKind kind, Value planes, const Windows& windows, const Shape& counts) {
  return reshape(pool(kind, planes, {windows[0], {}}, counts[0], planes.size(3)),
                 joined({planes.size(0), planes.size(1)}, counts));
}

Value pool_image(PoolKind kind, Value image, const Windows& windows, const Shape& counts) {
  return pool(kind, image, {windows[0], windows[1]}, counts[0], counts[1]);
}

Value sum_windows(Value image, const Windows& windows, const Shape& counts) {
  if (windows.size() == 2) return pool_image(PoolKind::kSum, image, windows, counts);
  return pool_lines(PoolKind::kSum, pool_planes(PoolKind::kSum, image, windows, counts), windows, counts);
}

Results locate_volume_maxima(Value self, const Pooling& pooling) {
  const auto& [image, windows, counts] = pooling;
  const Value planes = pool_planes(PoolKind::kMax, image, windows, counts);
  const Value chosen = pool_lines(PoolKind::kArgmax, planes, windows, counts);
  const Value in_plane =
      take_elements(flatten(pool_planes(PoolKind::kArgmax, image, windows, counts), 2), 2, flatten(chosen, 2));
  const Value where = chosen / planes.size(3) * (image.size(3) * image.size(4)) + reshape(in_plane, chosen.shape());
  return {batched_like(self, convert(pool_lines(PoolKind::kMax, planes, windows, counts), self.dtype())),
          batched_like(self, where)};
}

Results max_pool(const Call& call, int64_t rank) {
  const Value self = call.tensor(0);
  const Pooling pooling(call, 0, per_axis(call, 4, rank, "dilation"), call.flag(5));
  // A dilated window may hold no pixel, and so have no position to gather by.
  const auto is_dense = [](const isa::WindowAxis& window) { return window.dilation == 1; };
  if (rank == 3 && is_matrix_type(self.dtype()) && self.count() > 0 && std::ranges::all_of(pooling.windows, is_dense)) {
    return locate_volume_maxima(self, pooling);
  }
  if (rank != 2 || !is_matrix_type(self.dtype()))
    return locate_maxima(self, pooling.image, [&](int64_t axis) { return pooling.bins(axis); });
  const auto& [image, windows, counts] = pooling;
  return {batched_like(self, convert(pool_image(PoolKind::kMax, image, windows, counts), self.dtype())),
          batched_like(self, pool_image(PoolKind::kArgmax, image, windows, counts))};
}

Shape adaptive_counts(const Call& call, int64_t rank) {
  Shape counts = call.sizes(1);
  NPU_CHECK(std::ssize(counts) == rank && std::ranges::min(counts) >= 0, "output_size must be ", rank,
            " sizes, none negative, but got ", to_string(counts));
  return counts;
}

Results adaptive_max_pool(const Call& call, int64_t rank) {
  const Value image = require_float(batched(call.tensor(0), rank));
  const Shape counts = adaptive_counts(call, rank);
  NPU_SUPPORTS(element_count(counts) > 0, "the output is empty");
  return locate_maxima(call.tensor(0), image,
                       [&](int64_t axis) { return Bins::adaptive(call.graph, image.size(2 + axis), counts[axis]); });
}

// A tensor of `shape` with each of `values` at its flat position among the last `rank` axes.
Value put_at_positions(ScatterKind kind, const Shape& shape, int64_t rank, Value values, Value positions) {
  const int64_t axis = std::ssize(shape) - rank;
  NPU_CHECK(positions.dtype() == DType::kI64 && values.shape() == positions.shape() && axis >= 0 &&
                values.rank() == std::ssize(shape) &&
                std::equal(shape.begin(), shape.begin() + axis, values.node().shape.begin()),
            "expected int64 indices of the shape of the values ", to_string(values.shape()), " for a result of shape ",
            to_string(shape), ", but got ", name_of(positions.dtype()), to_string(positions.shape()));
  const Value base = flatten(zeros(values.graph(), values.dtype(), shape), axis);
  return reshape(put_elements(kind, base, axis, flatten(positions, axis), flatten(values, axis)), shape);
}

Value max_unpool(const Call& call, int64_t rank) {
  const Value self = require_float(call.tensor(0));
  batched(self, rank);
  Shape shape = self.shape();
  shape.resize(self.rank() - rank);
  const Shape sizes = call.sizes(2);
  NPU_CHECK(std::ssize(sizes) == rank, "There should be exactly ", rank, " elements in output_size");
  return put_at_positions(ScatterKind::kReplace, joined(shape, sizes), rank, self, call.tensor(1));
}

Value sum_bins(Value x, int64_t axis, const Bins& bins) {
  const Value terms =
      zero_unless(with_trailing_axes(bins.is_inside, x.rank() - 1 - axis), take_along(x, axis, bins.index));
  return pick(sum_over(terms, {axis + 1}), axis + 1, 0);
}

// How many elements each of `count` windows covers along an axis of `size`.
Value covered(Graph& graph, const isa::WindowAxis& window, Size size, Size count, bool with_padding) {
  const int64_t low = with_padding ? -window.padding : 0;
  const Size high = with_padding ? size + window.padding : size;
  if (window.source(0, 0) >= low && source_of(window, count - 1, window.size) <= high) {
    return constant(graph, window.size, DType::kI64);
  }
  const Value start = iota(graph, count) * window.stride - window.padding;
  return minimum(start + window.size, high) - maximum(start, low);
}

// The input is argument `first`. If that is 1, this is the backward op.
Value average_pool(const Call& call, int64_t rank, size_t first) {
  NPU_CHECK(!call.has(first + 6) || call.integer(first + 6) != 0, "divisor must be not zero");
  const Value self = call.tensor(first);
  const Pooling pooling(call, first, Dims(rank, 1), call.flag(first + 4));
  NPU_SUPPORTS(is_float(self.dtype()) || (self.dtype() == DType::kI64 && first == 0), "its type is unusual");
  Value divisor = constant(call.graph, 1, DType::kI64, {1});
  for (int64_t axis = 0; axis < rank; ++axis) {
    NPU_CHECK(rank == 2 || pooling.windows[axis].size <= pooling.image.size(2 + axis), "the input ",
              to_string(self.shape()), " is smaller than the kernel");
    const Value along = covered(call.graph, pooling.windows[axis], pooling.image.size(2 + axis), pooling.counts[axis],
                                call.flag(first + 5));
    divisor = axis == 0 ? along : with_trailing_axes(divisor, 1) * along;
  }
  divisor = convert(call.has(first + 6) ? call.tensor(first + 6) : divisor, compute_type(self.dtype()));
  const auto average = [&](Value x) {
    for (int64_t axis = 0; axis < rank; ++axis) x = sum_bins(x, 2 + axis, pooling.bins(axis));
    return batched_like(self, x / divisor);
  };
  if (first == 1) {
    return convert(reshape(adjoint(average, pooling.image.shape(), widen(call.tensor(0))), self.shape()), self.dtype());
  }
  if (!is_matrix_type(self.dtype())) return convert(average(widen(pooling.image)), self.dtype());
  const Value sums = sum_windows(pooling.image, pooling.windows, pooling.counts);
  return batched_like(self, convert(sums / divisor, self.dtype()));
}

Value average_adaptively(Value x, const Shape& counts) {
  for (int64_t axis = 2; axis < x.rank(); ++axis) {
    const Bins bins = Bins::adaptive(x.graph(), x.size(axis), counts[axis - 2]);
    const Value length = pick(sum_over(convert(bins.is_inside, x.dtype()), {1}), 1, 0);
    x = sum_bins(x, axis, bins) / with_trailing_axes(length, x.rank() - 1 - axis);
  }
  return x;
}

Value adaptive_average_pool(const Call& call, int64_t rank) {
  const Value image = require_float(batched(call.tensor(0), rank));
  const Shape bins = adaptive_counts(call, rank);
  const Shape shape = joined({image.size(0), image.size(1)}, bins);
  const Value result = [&] {
    if (element_count(shape) == 0) return zeros(call.graph, image.dtype(), shape);
    const Shape sides = spatial_shape(image);
    Windows windows;
    for (int64_t axis = 0; axis < rank && is_fixed(sides) && sides[axis] % bins[axis] == 0; ++axis) {
      const int64_t size = (sides[axis] / bins[axis]).fixed();
      windows.push_back({size, size});
    }
    if (std::ssize(windows) < rank || image.dtype() == DType::kF64) return average_adaptively(widen(image), bins);
    return sum_windows(image, windows, bins) / (element_count(sides) / element_count(bins)).fixed();
  }();
  return batched_like(call.tensor(0), convert(result, image.dtype()));
}

Value adaptive_average_backward(const Call& call, int64_t rank) {
  const Value self = require_float(call.tensor(1));
  const Value grad = widen_as(batched(call.tensor(0), rank), self.dtype());
  const auto average = [&](Value x) { return average_adaptively(x, spatial_shape(grad)); };
  return convert(reshape(adjoint(average, batched(self, rank).shape(), grad), self.shape()), self.dtype());
}

}  // namespace

void add_pooling_ops(OpTable& table) {
  for (const int64_t rank : {2, 3}) {
    const std::string pool = "_pool" + std::to_string(rank) + 'd';
    const auto forward = [&](const std::string& name, const auto& lower) {
      define(table, {name}, OpKind::kImage, [=](const Call& call) { return lower(call, rank); });
    };
    forward("max" + pool + "_with_indices", max_pool);
    forward("adaptive_max" + pool, adaptive_max_pool);
    forward("avg" + pool, [](const Call& call, int64_t axes) { return average_pool(call, axes, 0); });
    forward("_adaptive_avg" + pool, adaptive_average_pool);
    define(table, {"max_unpool" + std::to_string(rank) + 'd'}, OpKind::kContiguous,
           [=](const Call& call) { return max_unpool(call, rank); });

    // The positions of the maxima are the last argument of each.
    define(table,
           {"max" + pool + "_with_indices_backward", "adaptive_max" + pool + "_backward",
            "fractional_max" + pool + "_backward"},
           OpKind::kImageGradient, [=](const Call& call) {
             require_same_type(require_float(call.tensor(0)), call.tensor(1));
             return put_at_positions(ScatterKind::kSum, call.tensor(1).shape(), rank, call.tensor(0),
                                     call.tensor(call.arguments.size() - 1));
           });
    define(table, {"avg" + pool + "_backward"}, OpKind::kImageGradient,
           [=](const Call& call) { return average_pool(call, rank, 1); });
    define(table, {"_adaptive_avg" + pool + "_backward"}, OpKind::kImageGradient,
           [=](const Call& call) { return adaptive_average_backward(call, rank); });
  }
}

}  // namespace npu::compiler
