#include "compiler/ops/nn/correlation.h"

#include <numeric>

#include "compiler/ir/gradient.h"
#include "compiler/ops/axes.h"
#include "compiler/ops/formulas.h"

namespace npu::compiler {
namespace {

// Each phase of a strided transpose is an instruction, so many of them are better done as one product.
constexpr int64_t kMaxPhases = 64;
// With this many places in each image, a product for each image is deep enough, and saves copying the batch.
constexpr int64_t kDeepImage = 512;

// [G, F / G, the rest]
Value filter_matrices(Value filters, int64_t groups) {
  return reshape(filters, {groups, filters.size(0) / groups, filters.count() / filters.size(0)});
}

// [N, G, channels / G * taps, places] of unfolded windows, or of features with `tap_rank` 0.
Value column_matrices(Value unfolded, int64_t tap_rank, int64_t groups) {
  const Shape shape = unfolded.shape();
  const Size rows = element_count(ShapeView(shape).subspan(1, 1 + tap_rank)) / groups;
  return reshape(unfolded, {shape[0], groups, rows, element_count(ShapeView(shape).subspan(2 + tap_rank))});
}

// Whether the filters are matrices that are best applied to planes of the image as they lie: the convolution
// instruction would transpose the image and its result, which is worth it only for the stored filters of a whole
// network. The bits are the same.
bool is_pointwise_on_planes(Value image, Value filters, const Windows& windows, const Shape& counts) {
  constexpr int64_t kMinPlane = 128;
  const auto* pixels = image.node().as<op::Input>();
  while (filters.node().is_alias()) filters = filters.input(0);
  const auto* weights = filters.node().as<op::Input>();
  return pixels != nullptr && is_same(pixels->strides.back(), 1) && weights != nullptr &&
         weights->kind == op::Input::Kind::kVariable && windows == Windows(windows.size()) &&
         is_same(counts, spatial_shape(image)) && element_count(counts).example() >= kMinPlane;
}

// A volume is a batch of images, with the taps of its first axis among the channels. A depthwise layer must keep its
// channels apart, so there the taps go among the lines.
Value correlate_volume(Value image, Value filters, const Windows& windows, const Shape& counts, int64_t groups) {
  const Shape sides = spatial_shape(image);
  const isa::WindowAxis point;
  if (windows[1] == point && windows[2] == point && is_same(counts[1], sides[1]) && is_same(counts[2], sides[2])) {
    const Value features = correlate(flatten(image, 3), flatten(filters, 3), {windows[0], point},
                                     {counts[0], counts[1] * counts[2]}, groups);
    return reshape(features, joined({image.size(0), filters.size(0)}, counts));
  }
  const int64_t taps = windows[0].size;
  const isa::WindowAxis lines{windows[1].size * taps, windows[1].stride * taps, windows[1].padding * taps};
  const bool among_lines = groups > 1 && groups == image.size(1) && windows[1].dilation == 1 &&
                           std::max({lines.size, lines.stride, lines.padding}) <= isa::kMaxWindowValue;
  const Value slabs = unfold_windows(image, {windows[0]}, {counts[0]});
  const Size batch = image.size(0) * counts[0];
  const Value pixels =
      among_lines ? reshape(permute(slabs, {0, 3, 4, 2, 5, 1}), {batch, sides[1] * taps, sides[2], image.size(1)})
                  : reshape(permute(slabs, {0, 3, 4, 5, 1, 2}), {batch, sides[1], sides[2], image.size(1) * taps});
  const Value flat =
      among_lines ? reshape(transpose(filters, 2, 3), {filters.size(0), 1, lines.size, filters.size(4)})
                  : reshape(filters, {filters.size(0), filters.size(1) * taps, filters.size(3), filters.size(4)});
  const Value features = correlate(permute(pixels, {0, 3, 1, 2}), flat, {among_lines ? lines : windows[1], windows[2]},
                                   {counts[1], counts[2]}, groups);
  return transpose(reshape(features, {image.size(0), counts[0], filters.size(0), counts[1], counts[2]}), 1, 2);
}

// The taps that reach the image's positions `phase`, `phase + stride`, ..., as a window over the features.
struct Phase {
  isa::WindowAxis window;
  int64_t last_tap;
  int64_t tap_step;

  static std::optional<Phase> of(const isa::WindowAxis& axis, int64_t phase) {
    const int64_t common = std::gcd(axis.stride, axis.dilation);
    for (int64_t tap = axis.size - 1; tap >= 0; --tap) {
      const int64_t reach = axis.source(0, tap) - phase;
      if (reach % axis.stride != 0) continue;
      const int64_t step = axis.stride / common;
      return Phase{{tap / step + 1, 1, reach / axis.stride, axis.dilation / common}, tap, step};
    }
    return std::nullopt;
  }

  // The clamp shows that a gather by these cannot fault, so that stored filters are flipped only once.
  Value taps(Graph& graph) const {
    const auto last = static_cast<double>(last_tap);
    return clamped(last - iota(graph, window.size) * static_cast<double>(tap_step), 0, last);
  }
};

// The filters for one phase, flipped and with their two kinds of channel swapped.
Value phase_filters(Value filters, int64_t groups, const std::vector<Phase>& phases) {
  const int64_t rank = std::ssize(phases);
  const Size per_group = filters.size(0) / groups;
  Value taps = reshape(
      filters, joined(joined(Shape(rank, 1), Shape{groups, per_group, filters.size(1)}), spatial_shape(filters)));
  Shape shape{groups * filters.size(1), per_group};
  for (const Phase& phase : phases) shape.push_back(phase.window.size);
  if (element_count(ShapeView(shape).subspan(2)) == 1) {
    for (const Phase& phase : phases) taps = pick(taps, rank + 3, phase.last_tap);
  } else {
    std::vector<Value> indices;
    indices.reserve(rank);
    for (int64_t axis = 0; axis < rank; ++axis) {
      indices.push_back(with_trailing_axes(phases[axis].taps(filters.graph()), rank + 2 - axis));
    }
    taps = gather(taps, indices, false);
  }
  return reshape(permute(taps, joined({rank, rank + 2, rank + 1}, axis_range(0, rank))), shape);
}

Dims strides_of(const Windows& windows) {
  Dims strides;
  for (const isa::WindowAxis& window : windows) strides.push_back(window.stride);
  return strides;
}

// Each phase of the stride is a dense correlation, so no product is wasted on zeros.
Value spread_by_phases(Value features, Value filters, const Windows& windows, const Shape& sizes, int64_t groups) {
  const int64_t rank = std::ssize(windows);
  const Size channels = filters.size(1) * groups;
  Shape counts;
  // Of the image with its channels last: as one phase, as all of them, and with those interleaved.
  Shape piece_shape{features.size(0)};
  Shape phased_shape = piece_shape;
  Shape whole_shape = piece_shape;
  for (int64_t axis = 0; axis < rank; ++axis) {
    counts.push_back(ceil_div(sizes[axis], windows[axis].stride));
    piece_shape = joined(piece_shape, Shape{counts[axis], 1});
    phased_shape = joined(phased_shape, Shape{counts[axis], windows[axis].stride});
    whole_shape.push_back(counts[axis] * windows[axis].stride);
  }
  for (Shape* shape : {&piece_shape, &phased_shape, &whole_shape}) shape->push_back(channels);

  op::Assemble interleave;
  std::vector<Value> pieces;
  const int64_t piece_count = element_count(strides_of(windows));
  for (int64_t number = 0; number < piece_count; ++number) {
    auto& start = interleave.starts.emplace_back(piece_shape.size());
    std::vector<Phase> phases;
    Windows reaches;
    for (int64_t axis = 0, later = piece_count; axis < rank; ++axis) {
      later /= windows[axis].stride;
      const int64_t place = number / later % windows[axis].stride;
      start[2 + 2 * axis] = place;
      if (const std::optional<Phase> phase = Phase::of(windows[axis], place)) {
        phases.push_back(*phase);
        reaches.push_back(phase->window);
      }
    }
    if (std::ssize(phases) < rank) {
      pieces.push_back(zeros(features.graph(), DType::kF32, piece_shape));
      continue;
    }
    const Value piece = correlate(features, phase_filters(filters, groups, phases), reaches, counts, groups);
    pieces.push_back(reshape(permute(piece, joined(joined({0}, axis_range(2, 2 + rank)), Dims{1})), piece_shape));
  }
  Value image = pieces.size() == 1 ? pieces[0] : emit(features.graph(), interleave, DType::kF32, phased_shape, pieces);
  image = reshape(image, whole_shape);
  for (int64_t axis = 0; axis < rank; ++axis) image = slice(image, 1 + axis, 0, sizes[axis]);
  return permute(image, joined({0, rank + 1}, axis_range(1, 1 + rank)));
}

}  // namespace

Value correlate(Value image, Value filters, Windows windows, const Shape& counts, int64_t groups) {
  const Shape shape = joined({image.size(0), filters.size(0)}, counts);
  if (image.count() == 0) return zeros(image.graph(), compute_type(image.dtype()), shape);
  const int64_t rank = std::ssize(windows);
  const bool suits_bytes = is_byte(image.dtype()) && rank <= 2 && is_fixed(filters.shape()) &&
                           filters.count() / filters.size(0) <= isa::kMaxIntegerDepth;
  if (!(is_matrix_type(image.dtype()) || suits_bytes) || rank > 3 ||
      (groups == 1 && is_pointwise_on_planes(image, filters, windows, counts))) {
    const Value columns = column_matrices(unfold_windows(image, windows, counts), rank, groups);
    return reshape(matmul(filter_matrices(filters, groups), columns), shape);
  }
  if (rank == 3) return correlate_volume(image, filters, windows, counts, groups);
  // A sequence is an image of one row.
  if (rank == 1) {
    return pick(correlate(unsqueeze(image, 2), unsqueeze(filters, 2), {{}, windows[0]}, {1, counts[0]}, groups), 2, 0);
  }
  for (const int64_t axis : {2, 3}) {
    const int64_t skipped = std::clamp<Size>(-windows[axis - 2].padding, 0, image.size(axis)).fixed();
    image = slice(image, axis, skipped, image.size(axis) - skipped);
    windows[axis - 2].padding += skipped;
  }
  return convolution(image, filters, {windows[0], windows[1]}, counts[0], counts[1], groups);
}

Value spread_features(Value features, Value filters, const Windows& windows, const Shape& sizes, int64_t groups) {
  const Shape shape = joined({features.size(0), filters.size(1) * groups}, sizes);
  if (features.count() == 0 || element_count(shape) == 0) {
    return zeros(features.graph(), compute_type(features.dtype()), shape);
  }
  if (windows.size() == 1) {
    const Value row =
        spread_features(unsqueeze(features, 2), unsqueeze(filters, 2), {{}, windows[0]}, {1, sizes[0]}, groups);
    return pick(row, 2, 0);
  }
  if (is_matrix_type(features.dtype()) && windows.size() <= 3 && element_count(strides_of(windows)) <= kMaxPhases) {
    return spread_by_phases(features, filters, windows, sizes, groups);
  }
  NPU_SUPPORTS(is_float(features.dtype()), "the convolution is transposed and has integers");
  const Value columns = matmul(transpose(filter_matrices(filters, groups), 1, 2), column_matrices(features, 0, groups));
  const auto unfold = [&](Value image) {
    return column_matrices(unfold_windows(image, windows, spatial_shape(features)), std::ssize(windows), groups);
  };
  return adjoint(unfold, shape, columns);
}

Value match_features(Value image, Value features, const Windows& windows, int64_t groups) {
  const int64_t rank = std::ssize(windows);
  Shape shape{features.size(1), image.size(1) / groups};
  for (const isa::WindowAxis& window : windows) shape.push_back(window.size);
  if (features.count() == 0 || image.count() == 0) return zeros(image.graph(), compute_type(image.dtype()), shape);
  Value unfolded = unfold_windows(widen(image), windows, spatial_shape(features));
  if (groups == image.size(1) && groups == features.size(1)) {
    for (int64_t tap = 0; tap < rank; ++tap) features = unsqueeze(features, 2);
    return reshape(sum_over(unfolded * widen(features), joined({0}, axis_range(2 + rank, 2 + 2 * rank))), shape);
  }
  if (element_count(spatial_shape(features)).example() < kDeepImage) {
    // The batch joins the places.
    const auto as_one_image = [](Value x, int64_t tap_rank) {
      return unsqueeze(
          permute(x, joined(joined(axis_range(1, 2 + tap_rank), Dims{0}), axis_range(2 + tap_rank, x.rank()))), 0);
    };
    unfolded = as_one_image(unfolded, rank);
    features = as_one_image(features, 0);
  }
  const Value columns = column_matrices(unfolded, rank, groups);
  const Value rows = column_matrices(features, 0, groups);
  // The right side is packed, so it is the smaller.
  const Value products = columns.size(2).example() > rows.size(2).example()
                             ? transpose(matmul(columns, transpose(rows, 2, 3)), 2, 3)
                             : matmul(rows, transpose(columns, 2, 3));
  return reshape(sum_over(products, {0}), shape);
}

}  // namespace npu::compiler
