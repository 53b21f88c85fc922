// Convolution in one and two dimensions.
#include "compiler/lower/axes.h"
#include "compiler/lower/families.h"
#include "compiler/lower/promotion.h"
#include "compiler/lower/window.h"

namespace npu::compiler {
namespace {

Value convolve(const Call& call) {
  const Value input = call.tensor(0);
  const Value weight = call.tensor(1);
  NPU_CHECK(weight.rank() >= 3 && input.rank() == weight.rank(),
            "Expected an input and a weight with the same number of dimensions, at least three, but got the input ",
            to_string(input.shape()), " and the weight ", to_string(weight.shape()));
  const int64_t rank = weight.rank() - 2;
  NPU_SUPPORTS(!call.flag(6), "the convolution is transposed");
  NPU_SUPPORTS(rank <= 2, "the convolution has ", rank, " dimensions");
  NPU_SUPPORTS(input.size(1) > 0, "the input has no channels");
  NPU_CHECK(weight.size(0) > 0, "expected weight to be at least 1 at dimension 0, but got ", to_string(weight.shape()));
  NPU_CHECK(input.count() > 0 || input.size(0) == 0,
            "Only zero batch or zero channel inputs are supported, but got input shape: ", to_string(input.shape()));
  require_same_type(input, weight);

  const Dims stride = per_axis(call, 3, rank, "stride");
  const Dims padding = per_axis(call, 4, rank, "padding");
  const Dims dilation = per_axis(call, 5, rank, "dilation");
  const auto along = [&](int64_t axis) {
    return isa::WindowAxis{weight.size(2 + axis), stride[axis], padding[axis], dilation[axis]};
  };
  // A sequence is an image of one row.
  const auto as_image = [&](Value value) { return rank == 1 ? unsqueeze(value, 2) : value; };
  const isa::Window window{rank == 1 ? isa::WindowAxis{} : along(0), along(rank - 1)};
  const Value image = as_image(input);
  const int64_t height = window_count(window.y, image.size(2));
  const int64_t width = window_count(window.x, image.size(3));
  Value output = convolution(image, as_image(weight), window, height, width, call.integer(8));
  if (const std::optional<Value> bias = call.optional_tensor(2)) {
    NPU_CHECK(bias->shape() == Dims{weight.size(0)}, "Given weight of size ", to_string(weight.shape()),
              ", expected bias to be 1-dimensional with ", weight.size(0), " elements, but got bias of size ",
              to_string(bias->shape()), " instead");
    require_same_type(input, *bias);
    output = output + with_trailing_axes(widen(*bias), 2);
  }
  output = convert(output, input.dtype());
  return rank == 1 ? pick(output, 2, 0) : output;
}

}  // namespace

void add_convolution_ops(OpTable& table) {
  define(table, {"convolution", "_convolution"}, OpKind::kConvolution, convolve, /*weight_argument=*/1);
}

}  // namespace npu::compiler
