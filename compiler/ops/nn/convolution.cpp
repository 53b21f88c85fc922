// Convolution, plain and transposed, with its gradients. And the windows alone, as `unfold` and `fold` use them.
#include "compiler/ir/gradient.h"
#include "compiler/ops/axes.h"
#include "compiler/ops/families.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/nn/correlation.h"

namespace npu::compiler {
namespace {

// The arguments (input, weight, bias, stride, padding, dilation, transposed, output_padding, groups) from `first` on.
struct Layer {
  Value input;
  Value weight;
  bool is_transposed;
  int64_t groups;
  Windows windows;
  Shape output_shape;

  Layer(const Call& call, size_t first)
      : input(call.tensor(first)),
        weight(call.tensor(first + 1)),
        is_transposed(call.flag(first + 6)),
        groups(call.integer(first + 8)) {
    NPU_CHECK(weight.rank() >= 3 && input.rank() == weight.rank(),
              "Expected an input and a weight with the same number of dimensions, at least three, but got the input ",
              to_string(input.shape()), " and the weight ", to_string(weight.shape()));
    NPU_SUPPORTS(input.size(1) > 0 || (first == 0 && !is_transposed), "the input has no channels");
    NPU_CHECK(weight.size(0) > 0, "expected weight to be at least 1 at dimension 0, but got ",
              to_string(weight.shape()));
    NPU_CHECK(input.count() > 0 || input.size(0) == 0 || input.size(1) == 0,
              "Only zero batch or zero channel inputs are supported, but got input shape: ", to_string(input.shape()));
    require_same_type(input, weight);
    require_not_bool(input.dtype());
    NPU_CHECK(groups > 0 && groups <= weight.size(0) && weight.size(0) % groups == 0, "Given groups=", groups,
              ", expected dimension 0 of the weight ", to_string(weight.shape()), " to be divisible by it");
    const Size channels = is_transposed ? weight.size(0) : weight.size(1) * groups;
    NPU_CHECK(channels == input.size(1), "Given groups=", groups, ", weight of size ", to_string(weight.shape()),
              ", expected input", to_string(input.shape()), " to have ", channels, " channels");
    const int64_t rank = weight.rank() - 2;
    windows = make_windows(fixed(spatial_shape(weight)), per_axis(call, first + 3, rank, "stride"),
                           per_axis(call, first + 4, rank, "padding"), per_axis(call, first + 5, rank, "dilation"));
    output_shape = is_transposed
                       ? joined({input.size(0), weight.size(1) * groups},
                                spread_sizes(shape_of(per_axis(call, first + 7, rank, "output_padding"))))
                       : joined({input.size(0), weight.size(0)}, window_counts(windows, spatial_shape(input)));
  }

  Shape spread_sizes(Shape sizes) const {
    window_counts(windows, Shape(sizes.size(), isa::kMaxElements));
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      const isa::WindowAxis& window = windows[axis];
      NPU_CHECK(sizes[axis] >= 0 && sizes[axis] < std::max(window.stride, window.dilation),
                "output padding must be smaller than either stride or dilation, and not negative, but got ",
                sizes[axis]);
      sizes[axis] += source_of(window, input.size(2 + axis) - 1, window.size - 1) + 1 - window.padding;
      NPU_CHECK(sizes[axis] > 0, "Given input size ", to_string(input.shape()), ", the output size is too small");
    }
    return sizes;
  }

  // Maps `x` to `shape`, in the layer's own direction or against it.
  Value apply(Value x, const Shape& shape, bool forwards) const {
    const Shape sizes(shape.begin() + 2, shape.end());
    return forwards == is_transposed ? spread_features(x, weight, windows, sizes, groups)
                                     : correlate(x, weight, windows, sizes, groups);
  }
};

Value convolve(const Call& call) {
  const Layer layer(call, 0);
  if (layer.input.size(1) == 0) {  // PyTorch gives no channels either.
    Shape shape = layer.output_shape;
    shape[1] = 0;
    return zeros(call.graph, layer.input.dtype(), shape);
  }
  Value output = layer.apply(layer.input, layer.output_shape, true);
  if (const std::optional<Value> bias = call.optional_tensor(2)) {
    NPU_CHECK(bias->shape() == Shape{output.size(1)}, "Given weight of size ", to_string(layer.weight.shape()),
              ", expected bias to be 1-dimensional with ", output.size(1), " elements, but got bias of size ",
              to_string(bias->shape()), " instead");
    require_same_type(layer.input, *bias);
    output = output + with_trailing_axes(widen(*bias), output.rank() - 2);
  }
  return convert(output, layer.input.dtype());
}

Results convolution_backward(const Call& call) {
  const Layer layer(call, 1);
  const Value grad = require_float(call.tensor(0));
  require_same_type(grad, layer.input);
  NPU_CHECK(grad.shape() == layer.output_shape, "expected a gradient of shape ", to_string(layer.output_shape),
            ", but got ", to_string(grad.shape()));
  const Value of_weight = layer.is_transposed ? match_features(grad, layer.input, layer.windows, layer.groups)
                                              : match_features(layer.input, grad, layer.windows, layer.groups);
  const Value of_bias = flatten(sum_over(widen(grad), joined({0}, axis_range(2, grad.rank()))));
  return call.wanted(10, {convert(layer.apply(grad, layer.input.shape(), false), grad.dtype()),
                          convert(of_weight, grad.dtype()), convert(of_bias, grad.dtype())});
}

// [N, C * taps, places], by the arguments (kernel_size, dilation, padding, stride) from `first` on.
Value image_to_columns(const Call& call, size_t first, Value image) {
  const Windows windows =
      make_windows(per_axis(call, first, 2, "kernel_size"), per_axis(call, first + 3, 2, "stride"),
                   per_axis(call, first + 2, 2, "padding"), per_axis(call, first + 1, 2, "dilation"));
  const Shape counts = window_counts(windows, spatial_shape(image));
  return reshape(unfold_windows(image, windows, counts),
                 {image.size(0), image.size(1) * windows[0].size * windows[1].size, element_count(counts)});
}

// `function` of argument 0, which has `rank` axes or lacks the first, the batch.
Value with_batch(const Call& call, int64_t rank, const std::function<Value(Value)>& function) {
  const Value self = call.tensor(0);
  const Value batch = self.rank() == rank - 1 ? unsqueeze(self, 0) : self;
  NPU_CHECK(batch.rank() == rank && flatten(batch, 1).size(1) > 0, "Expected a ", rank - 1, "D or ", rank,
            "D (batch mode) tensor with non-zero dimensions apart from the batch, but got ", to_string(self.shape()));
  return self.rank() == rank ? function(batch) : pick(function(batch), 0, 0);
}

Value columns_to_image(const Call& call, Value columns) {
  NPU_SUPPORTS(is_float(columns.dtype()), "the columns are not floats");
  const int64_t taps = element_count(per_axis(call, 2, 2, "kernel_size"));
  NPU_CHECK(taps > 0 && columns.size(1) % taps == 0,
            "Expected size of input's dimension 1 to be divisible by the product of kernel_size, but got ",
            columns.size(1), " and ", taps);
  const Shape shape = joined({columns.size(0), columns.size(1) / taps}, shape_of(per_axis(call, 1, 2, "output_size")));
  return convert(adjoint([&](Value image) { return image_to_columns(call, 2, image); }, shape, widen(columns)),
                 columns.dtype());
}

}  // namespace

void add_convolution_ops(OpTable& table) {
  define(table, {"convolution", "_convolution"}, OpKind::kConvolution, convolve, /*weight_argument=*/1);
  define(table, {"convolution_backward"}, OpKind::kConvolutionGradient, convolution_backward);
  define(table, {"im2col"}, OpKind::kContiguous, [](const Call& call) {
    return with_batch(call, 4, [&](Value image) { return image_to_columns(call, 1, image); });
  });
  define(table, {"col2im"}, OpKind::kContiguous, [](const Call& call) {
    return with_batch(call, 3, [&](Value columns) { return columns_to_image(call, columns); });
  });
}

}  // namespace npu::compiler
