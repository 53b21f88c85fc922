#include "csrc/aten/host_mirror.h"

#include <ATen/EmptyTensor.h>
#include <ATen/NestedTensorImpl.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <optional>

#include "csrc/aten/transfers.h"
#include "csrc/backend/tensor_memory.h"

namespace npu::aten {
namespace {

// A window starts on a multiple of every element size, so that offsets into it are whole elements.
constexpr int64_t kWindowAlignment = 64;

// A nested tensor is a flat buffer, plus metadata that is always on the host.
at::Tensor buffer_of(const at::Tensor& nested) {
  return at::native::get_nested_tensor_impl(nested)->get_unsafe_storage_as_tensor();
}

at::Tensor nest_like(const at::Tensor& model, const at::Tensor& buffer) {
  const at::native::NestedTensorImpl* layout = at::native::get_nested_tensor_impl(model);
  return at::detail::make_tensor<at::native::NestedTensorImpl>(
      buffer, layout->get_nested_sizes(), layout->get_nested_strides(), layout->get_storage_offsets());
}

// A view of `storage` like `tensor`, whose own storage starts `shift_bytes` into it.
at::Tensor rebase(const at::Tensor& tensor, const c10::Storage& storage, int64_t shift_bytes) {
  if (tensor.is_nested()) return nest_like(tensor, rebase(buffer_of(tensor), storage, shift_bytes));
  const int64_t offset = tensor.storage_offset() + (shift_bytes / tensor.element_size());
  return view_like(tensor, storage, tensor.numel() == 0 ? 0 : offset);
}

// Ops such as fill_() may write to an expanded tensor, which a copy may not.
at::Tensor without_repeats(at::Tensor tensor) {
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.stride(dim) == 0 && tensor.size(dim) > 1) tensor = tensor.narrow(dim, 0, 1);
  }
  return tensor;
}

int64_t version_of(const at::Tensor& tensor) { return tensor.is_inference() ? 0 : tensor._version(); }

}  // namespace

void HostMirror::include(const at::Tensor& tensor) {
  if (tensor.is_nested()) {
    include(buffer_of(tensor));
    return;
  }
  Window& window = windows_[tensor.storage().unsafeGetStorageImpl()];
  window.device_storage = tensor.storage();
  if (tensor.numel() == 0) return;
  const int64_t begin_bytes = tensor.storage_offset() * tensor.element_size();
  window.begin_bytes = std::min(window.begin_bytes, begin_bytes / kWindowAlignment * kWindowAlignment);
  window.end_bytes = std::max(window.end_bytes, begin_bytes + span_bytes(tensor));
}

void HostMirror::download(Window& window) const {
  TORCH_CHECK(window.end_bytes <= static_cast<int64_t>(window.device_storage.nbytes()), "A tensor on ", device_,
              " needs ", window.end_bytes, " bytes, but its storage has only ", window.device_storage.nbytes());
  window.begin_bytes = std::min(window.begin_bytes, window.end_bytes);
  const at::Tensor bytes = at::detail::empty_cpu({window.end_bytes - window.begin_bytes}, at::kByte);
  download_span(bytes, view_like(bytes, window.device_storage, window.begin_bytes));
  window.host_storage = bytes.storage();
}

const at::Tensor& HostMirror::to_host(const at::Tensor& tensor) {
  Twins& twins = twins_[tensor.unsafeGetTensorImpl()];
  if (!twins.host.defined()) {
    Window& window = windows_.at(tensor.storage().unsafeGetStorageImpl());
    if (!window.host_storage) download(window);
    // A tensor that is made in inference mode has no version counter.
    std::optional<c10::InferenceMode> counting;
    if (c10::InferenceMode::is_enabled() && !tensor.is_inference()) counting.emplace(false);
    twins = {.device = tensor, .host = rebase(tensor, window.host_storage, -window.begin_bytes)};
    // An empty `out` may be resized, and must not grow over the other views of its storage.
    if (!tensor.is_nested() && tensor.numel() == 0) twins.host = empty_with_layout(tensor, at::kCPU);
    twins.host_version = version_of(twins.host);
  }
  return twins.host;
}

bool HostMirror::has_new_version(const at::Tensor& tensor) const {
  const Twins& twins = twins_.at(tensor.unsafeGetTensorImpl());
  return version_of(twins.host) != twins.host_version;
}

void HostMirror::write_back(const at::Tensor& tensor) {
  const at::Tensor& host = to_host(tensor);
  if (has_new_version(tensor) && !tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
  if (tensor.is_nested()) {
    copy_to_device(buffer_of(tensor), buffer_of(host));
    return;
  }
  TORCH_CHECK_NOT_IMPLEMENTED(tensor.dtype() == host.dtype(), "The CPU kernel changed the dtype of its argument");
  if (tensor.sizes() != host.sizes() || tensor.strides() != host.strides()) {
    backend::set_geometry(tensor, host.sizes(), host.strides(), tensor.storage_offset());
  }
  // Some linear algebra kernels leave their answer as a lazy conjugate.
  if (tensor.is_conj() != host.is_conj()) tensor._set_conj(host.is_conj());
  if (tensor.numel() > 0) copy_to_device(without_repeats(tensor), without_repeats(host));
}

at::Tensor HostMirror::to_device(const at::Tensor& result) const {
  TORCH_CHECK_NOT_IMPLEMENTED(
      !result.is_mkldnn() && !result.is_quantized(),
      "The NPU holds only strided and sparse tensors that are not quantized, and cannot hold a ", result.toString());
  if (result.layout() != at::kStrided) return result.to(device_);
  for (const auto& [impl, twins] : twins_) {
    if (result.is_same(twins.host)) return twins.device;
  }
  for (const auto& [impl, window] : windows_) {
    if (result.storage().is_alias_of(window.host_storage)) {
      return rebase(result, window.device_storage, window.begin_bytes);
    }
  }
  if (result.is_nested()) return nest_like(result, to_device(buffer_of(result)));
  if (result._is_zerotensor()) return to_device(result.clone());
  at::Tensor tensor = empty_with_layout(result, device_);
  upload_span(tensor, result);
  return tensor;
}

}  // namespace npu::aten
