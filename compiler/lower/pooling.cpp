// Maximum and average pooling of images.
#include "compiler/lower/axes.h"
#include "compiler/lower/families.h"
#include "compiler/lower/formulas.h"
#include "compiler/lower/window.h"

namespace npu::compiler {
namespace {

// The first argument as [N, C, H, W]. It may come without the batch axis.
Value batched_image(const Call& call) {
  const Value self = call.tensor(0);
  NPU_CHECK(self.rank() == 3 || self.rank() == 4, "Expected 3D or 4D (batch mode) tensor for input, but got ",
            to_string(self.shape()));
  const Value image = self.rank() == 3 ? unsqueeze(self, 0) : self;
  NPU_CHECK(image.size(2) > 0 && image.size(3) > 0,
            "Expected input to have non-zero size for non-batch dimensions, but got ", to_string(self.shape()));
  return image;
}

Value batched_like_input(const Call& call, Value image) {
  return call.tensor(0).rank() == 3 ? pick(image, 0, 0) : image;
}

// An image and the windows over it, from the arguments that both kinds of pooling start with.
struct Pooling {
  Value image;
  isa::Window window;
  int64_t height;
  int64_t width;

  Pooling(const Call& call, const Dims& dilation, bool ceil_mode) : image(batched_image(call)) {
    NPU_CHECK(image.size(1) > 0, "Expected input to have non-zero size for non-batch dimensions, but got ",
              to_string(call.tensor(0).shape()));
    const Dims size = per_axis(call, 1, 2, "kernel_size");
    const Dims stride = call.integers(2).empty() ? size : per_axis(call, 2, 2, "stride");
    const Dims padding = per_axis(call, 3, 2, "padding");
    NPU_CHECK(padding[0] <= size[0] / 2 && padding[1] <= size[1] / 2,
              "pad should be at most half of kernel size, but got pad=", to_string(padding),
              " and kernel_size=", to_string(size));
    window = {{size[0], stride[0], padding[0], dilation[0]}, {size[1], stride[1], padding[1], dilation[1]}};
    height = window_count(window.y, image.size(2), ceil_mode);
    width = window_count(window.x, image.size(3), ceil_mode);
  }

  Value run(PoolKind kind) const { return pool(kind, image, window, height, width); }
};

Results max_pool(const Call& call) {
  const Pooling pooling(call, per_axis(call, 4, 2, "dilation"), call.flag(5));
  return {batched_like_input(call, convert(pooling.run(PoolKind::kMax), pooling.image.dtype())),
          batched_like_input(call, pooling.run(PoolKind::kArgmax))};
}

// How many elements each of `count` windows covers along an axis of `size`.
Value covered(Graph& graph, const isa::WindowAxis& window, int64_t size, int64_t count, bool with_padding) {
  const int64_t low = with_padding ? -window.padding : 0;
  const int64_t high = with_padding ? size + window.padding : size;
  if (window.source(0, 0) >= low && window.source(count - 1, window.size) <= high) {
    return constant(graph, window.size, DType::kI64);
  }
  const Value start = iota(graph, count) * window.stride - window.padding;
  return minimum(start + window.size, high) - maximum(start, low);
}

Value average_pool(const Call& call) {
  NPU_CHECK(!call.has(6) || call.integer(6) != 0, "divisor must be not zero");
  const Pooling pooling(call, {1, 1}, call.flag(4));
  const auto& [image, window, height, width] = pooling;
  const Value divisor =
      call.has(6) ? call.tensor(6)
                  : with_trailing_axes(covered(call.graph, window.y, image.size(2), height, call.flag(5)), 1) *
                        covered(call.graph, window.x, image.size(3), width, call.flag(5));
  return batched_like_input(call, convert(pooling.run(PoolKind::kSum) / convert(divisor, DType::kF32), image.dtype()));
}

// Averages `axis` into `count` bins, which differ in length and overlap unless `count` divides its size.
Value average_bins(Value x, int64_t axis, int64_t count) {
  const int64_t size = x.size(axis);
  const int64_t longest = std::min(size, ceil_div(size, count) + 1);
  const Value scaled_bin = with_trailing_axes(iota(x.graph(), count), 1) * size;
  const Value start = scaled_bin / count;
  const Value end = (scaled_bin + (size + count - 1)) / count;
  const Value index = start + iota(x.graph(), longest);
  const auto aligned = [&](Value value) { return with_trailing_axes(value, x.rank() - 1 - axis); };
  const Value terms =
      select(aligned(less(index, end)), take_along(x, axis, minimum(index, size - 1)), constant_like(x, 0));
  const Value sums = reduce(VectorOp::kReduceSum, terms, {axis + 1});
  return pick(sums / aligned(convert(end - start, x.dtype())), axis + 1, 0);
}

Value adaptive_average_pool(const Call& call) {
  const Value image = require_float(batched_image(call));
  const Dims bins = call.integers(1);
  NPU_CHECK(bins.size() == 2 && bins[0] >= 0 && bins[1] >= 0,
            "output_size must be two sizes, neither negative, but got ", to_string(bins));
  const Dims shape{image.size(0), image.size(1), bins[0], bins[1]};
  const Value result = [&] {
    if (element_count(shape) == 0) return constant(call.graph, 0, image.dtype(), shape);
    if (image.size(2) % bins[0] != 0 || image.size(3) % bins[1] != 0 || image.dtype() == DType::kF64) {
      return average_bins(average_bins(widen(image), 2, bins[0]), 3, bins[1]);
    }
    const int64_t rows = image.size(2) / bins[0];
    const int64_t columns = image.size(3) / bins[1];
    return pool(PoolKind::kSum, image, {{rows, rows}, {columns, columns}}, bins[0], bins[1]) / (rows * columns);
  }();
  return batched_like_input(call, convert(result, image.dtype()));
}

}  // namespace

void add_pooling_ops(OpTable& table) {
  define(table, {"max_pool2d_with_indices"}, OpKind::kImage, max_pool);
  define(table, {"avg_pool2d"}, OpKind::kImage, average_pool);
  define(table, {"_adaptive_avg_pool2d"}, OpKind::kImage, adaptive_average_pool);
}

}  // namespace npu::compiler
