// Ops whose results have a size that depends on the data. As on CUDA, the host waits for a count, and the device does
// the rest.
#include "csrc/aten/counted_results.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/_assert_async.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/nonzero_static.h>
#include <ATen/ops/searchsorted.h>
#include <torch/library.h>

namespace npu::aten {
namespace {

using Three = std::tuple<at::Tensor, at::Tensor, at::Tensor>;

at::TensorOptions integers_like(const at::Tensor& tensor) { return tensor.options().dtype(at::kLong); }
at::Tensor no_integers(const at::Tensor& tensor) { return tensor.new_empty({0}, integers_like(tensor)); }

at::Tensor& into(at::Tensor& out, const at::Tensor& result) {
  TORCH_CHECK(out.dtype() == result.dtype(), "Expected out tensor to have dtype ", result.dtype(), ", but got ",
              out.dtype());
  out.resize_(result.sizes()).copy_(result);
  return out;
}

// Each coordinate is a run of memory, as on other devices.
at::Tensor nonzero(const at::Tensor& self) {
  const at::Tensor flags = self.is_complex() ? self.ne(0) : self;
  const auto count = flags.count_nonzero().item<int64_t>();
  at::Tensor places = self.new_empty({self.dim(), count}, integers_like(self)).t();
  return places.numel() > 0 ? at::nonzero_static_out(places, flags, count) : places;
}

at::Tensor masked_select(const at::Tensor& self, const at::Tensor& mask) {
  TORCH_CHECK(mask.scalar_type() == at::kBool, "masked_select: expected BoolTensor for mask");
  const auto [values, flags] = at::expand_outplace(self, mask);
  return values->flatten().index_select(0, nonzero(flags->flatten()).select(1, 0));
}

bool equal(const at::Tensor& self, const at::Tensor& other) {
  TORCH_CHECK(self.device() == other.device(), "Expected all tensors to be on the same device, but found ",
              self.device(), " and ", other.device(), " (in aten::equal)");
  return self.sizes() == other.sizes() && self.eq(other).all().item<bool>();
}

at::Tensor repeat_indices(const at::Tensor& repeats, std::optional<int64_t> output_size) {
  TORCH_CHECK(repeats.dim() == 1, "repeat_interleave only accept 1D vector as repeat");
  TORCH_CHECK(repeats.scalar_type() == at::kLong || repeats.scalar_type() == at::kInt,
              "repeats has to be Long or Int tensor");
  if (repeats.numel() == 0) return repeats.new_empty({0});
  const at::Tensor ends = repeats.cumsum(0);
  const at::Tensor is_valid = repeats.ge(0).all();
  if (output_size) {
    at::_assert_async(is_valid.logical_and(ends[-1].eq(*output_size)),
                      "the repeats are not negative and sum to output_size");
  } else {
    TORCH_CHECK(is_valid.item<bool>(), "repeats can not be negative");
  }
  const at::Tensor places = at::arange(output_size ? *output_size : ends[-1].item<int64_t>(), ends.options());
  return at::searchsorted(ends, places, repeats.scalar_type() == at::kInt, /*right=*/true);
}

at::Tensor bincount(const at::Tensor& self, const std::optional<at::Tensor>& weights, int64_t least_length) {
  TORCH_CHECK(least_length >= 0, "minlength should be >= 0");
  const bool is_weighted = weights && weights->defined();
  TORCH_CHECK(self.dim() == 1 && at::isIntegralType(self.scalar_type(), /*includeBool=*/false) &&
                  (self.numel() == 0 || self.min().item<int64_t>() >= 0),
              "bincount only supports 1-d non-negative integral inputs.");
  if (self.numel() == 0) return self.new_zeros({least_length}, integers_like(self));
  TORCH_CHECK(!is_weighted || weights->sizes() == self.sizes(),
              "weights should be 1-d and have the same length as input");
  const auto greatest = self.max().item<int64_t>();
  TORCH_CHECK(greatest < INT64_MAX, "maximum value of input overflowed");
  const at::Tensor amounts = is_weighted ? weights->to(weights->scalar_type() == at::kFloat ? at::kFloat : at::kDouble)
                                         : self.new_ones({1}, integers_like(self)).expand_as(self);
  return amounts.new_zeros({std::max(greatest + 1, least_length)}).index_add_(0, self.to(at::kLong), amounts);
}

// The distinct slices along dimension 0, the place of each slice among them, and their counts. With `sorts`, equal
// slices need not be neighbours.
Three distinct_slices(const at::Tensor& slices, bool sorts) {
  const int64_t count = slices.size(0);
  if (count == 0) return {slices.clone(), no_integers(slices), no_integers(slices)};
  TORCH_CHECK(slices.numel() > 0,
              "There are 0 sized dimensions, and they aren't selected, so unique cannot be applied");
  at::Tensor rows = slices.reshape({count, -1});
  at::Tensor order = at::arange(count, integers_like(slices));
  for (int64_t column = rows.size(1) - 1; sorts && column >= 0; --column) {
    order = order.index_select(0, rows.select(1, column).index_select(0, order).argsort(/*stable=*/true, 0, false));
  }
  if (sorts) rows = rows.index_select(0, order);
  const at::Tensor differs = rows.slice(0, 1).ne(rows.slice(0, 0, -1)).any(1);
  const at::Tensor is_first = at::cat({differs.new_ones({1}), differs});
  const at::Tensor firsts = nonzero(is_first).select(1, 0);
  return {slices.index_select(0, order.index_select(0, firsts)), order.index_copy(0, order, is_first.cumsum(0).sub(1)),
          at::cat({firsts.slice(0, 1), firsts.new_full({1}, count)}).sub(firsts)};
}

Three distinct_elements(const at::Tensor& self, bool sorts, bool with_inverse, bool with_counts) {
  const auto [values, inverse, counts] = distinct_slices(self.flatten(), sorts);
  return {values, with_inverse || (sorts && with_counts) ? inverse.view(self.sizes()) : no_integers(self),
          with_counts ? counts : no_integers(self)};
}

Three distinct_along(const at::Tensor& self, int64_t dim, bool sorts) {
  TORCH_CHECK_INDEX(self.dim() > 0, "Dimension specified as ", dim, " but tensor has no dimensions");
  const auto [values, inverse, counts] = distinct_slices(self.movedim(dim, 0), sorts);
  return {values.movedim(0, dim), inverse, counts};
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  using at::Tensor;
  library.impl("nonzero", TORCH_FN(nonzero));
  library.impl("nonzero.out", [](const Tensor& self, Tensor& out) -> Tensor& { return into(out, nonzero(self)); });
  library.impl("masked_select", TORCH_FN(masked_select));
  library.impl("masked_select.out", [](const Tensor& self, const Tensor& mask, Tensor& out) -> Tensor& {
    return into(out, masked_select(self, mask));
  });
  library.impl("equal", TORCH_FN(equal));
  library.impl("repeat_interleave.Tensor", TORCH_FN(repeat_indices));
  library.impl("bincount", TORCH_FN(bincount));
  library.impl("_unique", [](const Tensor& self, bool /*sorted*/, bool with_inverse) {
    const auto [values, inverse, counts] = distinct_elements(self, true, with_inverse, false);
    return std::tuple(values, inverse);
  });
  library.impl("_unique2", [](const Tensor& self, bool /*sorted*/, bool with_inverse, bool with_counts) {
    return distinct_elements(self, true, with_inverse, with_counts);
  });
  library.impl("unique_dim",
               [](const Tensor& self, int64_t dim, bool, bool, bool) { return distinct_along(self, dim, true); });
  library.impl("unique_dim_consecutive",
               [](const Tensor& self, int64_t dim, bool, bool) { return distinct_along(self, dim, false); });
  library.impl(
      "unique_consecutive", [](const Tensor& self, bool with_inverse, bool with_counts, std::optional<int64_t> dim) {
        return dim ? distinct_along(self, *dim, false) : distinct_elements(self, false, with_inverse, with_counts);
      });
}

}  // namespace

c10::List<std::optional<at::Tensor>> without_masks(const at::Tensor& self, c10::ArrayRef<c10::IValue> indices) {
  c10::List<std::optional<at::Tensor>> expanded;
  for (const c10::IValue& index : indices) {
    if (!is_mask(index)) {
      expanded.push_back(index.toOptional<at::Tensor>());
      continue;
    }
    const at::Tensor& mask = index.toTensor();
    const auto first = static_cast<int64_t>(expanded.size());
    TORCH_CHECK_INDEX(first + mask.dim() <= self.dim() && self.sizes().slice(first, mask.dim()) == mask.sizes(),
                      "The shape of the mask ", mask.sizes(), " does not match the shape of the indexed tensor ",
                      self.sizes(), " from index ", first);
    for (const at::Tensor& coordinate : mask.nonzero().unbind(1)) expanded.push_back(coordinate);
  }
  return expanded;
}

}  // namespace npu::aten
