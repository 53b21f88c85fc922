// Ops that create tensors or change which memory they describe.
#include <ATen/EmptyTensor.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/is_set_to_native.h>
#include <ATen/ops/set_native.h>
#include <c10/util/strides.h>
#include <torch/library.h>

#include <algorithm>

#include "csrc/backend/allocator.h"
#include "csrc/backend/streams.h"
#include "csrc/backend/tensor_memory.h"

namespace npu::aten {
namespace {

c10::DeviceIndex check_options(std::optional<at::Layout> layout, std::optional<at::Device> device,
                               std::optional<bool> pin_memory) {
  TORCH_CHECK_NOT_IMPLEMENTED(layout.value_or(at::kStrided) == at::kStrided, "The NPU holds only strided tensors");
  TORCH_CHECK(!pin_memory.value_or(false), "Only dense CPU tensors can be pinned");
  return backend::resolve_device(device.has_value() ? device->index() : c10::DeviceIndex{-1});
}

void check_geometry(at::IntArrayRef sizes, at::IntArrayRef strides) {
  at::detail::check_size_nonnegative(sizes);
  TORCH_CHECK(std::ranges::all_of(strides, [](int64_t stride) { return stride >= 0; }),
              "Negative strides are not supported, got strides: ", strides);
}

at::Tensor empty(at::IntArrayRef sizes, std::optional<at::ScalarType> dtype, std::optional<at::Layout> layout,
                 std::optional<at::Device> device, std::optional<bool> pin_memory,
                 std::optional<at::MemoryFormat> format) {
  at::detail::check_size_nonnegative(sizes);
  at::Tensor tensor =
      backend::empty_contiguous(sizes, c10::dtype_or_default(dtype), check_options(layout, device, pin_memory));
  if (format.has_value() && *format != at::MemoryFormat::Contiguous) {
    tensor.unsafeGetTensorImpl()->empty_tensor_restride(*format);
  }
  return tensor;
}

at::Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides, std::optional<at::ScalarType> dtype,
                         std::optional<at::Layout> layout, std::optional<at::Device> device,
                         std::optional<bool> pin_memory) {
  check_geometry(sizes, strides);
  return backend::empty_strided(sizes, strides, c10::dtype_or_default(dtype),
                                check_options(layout, device, pin_memory));
}

// Autograd's stand-in for zeros, which has a shape but no memory.
at::Tensor efficient_zeros(at::IntArrayRef sizes, std::optional<at::ScalarType> dtype, std::optional<at::Layout> layout,
                           std::optional<at::Device> device, std::optional<bool> pin_memory) {
  at::detail::check_size_nonnegative(sizes);
  const at::Tensor nothing = empty({0}, dtype, layout, device, pin_memory, std::nullopt);
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage(nothing.storage()), backend::kTensorKeys.add(c10::DispatchKey::ZeroTensor), nothing.dtype());
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  tensor.storage().set_nbytes(tensor.nbytes());
  return tensor;
}

const at::Tensor& resize(const at::Tensor& self, at::IntArrayRef sizes, std::optional<at::MemoryFormat> format) {
  at::detail::check_size_nonnegative(sizes);
  TORCH_CHECK(format != at::MemoryFormat::Preserve, "Unsupported memory format ", at::MemoryFormat::Preserve);
  const bool keeps_strides = self.sizes() == sizes && !format.has_value();
  const at::DimVector strides = keeps_strides ? at::DimVector(self.strides()) : c10::contiguous_strides(sizes);
  backend::set_geometry(self, at::DimVector(sizes), strides, self.storage_offset());
  if (format.has_value()) self.unsafeGetTensorImpl()->empty_tensor_restride(*format);
  return self;
}

at::Tensor& set_storage(at::Tensor& self, at::Storage storage, int64_t offset, at::IntArrayRef sizes,
                        at::IntArrayRef strides) {
  check_geometry(sizes, strides);
  at::native::checkSetStorage(self, std::move(storage), offset, sizes, strides);
  backend::set_geometry(self, at::DimVector(sizes),
                        strides.empty() ? c10::contiguous_strides(sizes) : at::DimVector(strides), offset);
  return self;
}

at::Tensor& set_empty(at::Tensor& self) {
  const at::Tensor nothing = backend::empty_contiguous({0}, self.scalar_type(), self.device().index());
  return set_storage(self, nothing.storage(), 0, {0}, {1});
}

void record_stream(at::Tensor& self, at::Stream stream) {
  backend::device_allocator().recordStream(self.storage().data_ptr(), stream);
}

// Module.to() keeps a parameter's identity only if this holds between its old and new data. PyTorch's own answer
// leaves this device out, which would silently untie shared weights.
bool has_compatible_shallow_copy_type(const at::Tensor& self, const at::Tensor& from) {
  const auto is_plain = [](const at::Tensor& tensor) {
    const c10::DispatchKeySet keys = tensor.key_set();
    return keys.has(c10::DispatchKey::CPU) || keys.has(c10::DispatchKey::CUDA) ||
           keys.has(c10::DispatchKey::PrivateUse1);
  };
  return (is_plain(self) && is_plain(from)) ||
         self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set());
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", TORCH_FN(empty));
  library.impl("empty_strided", TORCH_FN(empty_strided));
  library.impl("_efficientzerotensor", TORCH_FN(efficient_zeros));
  library.impl("resize_", TORCH_FN(resize));
  library.impl("set_", TORCH_FN(set_empty));
  library.impl("set_.source_Storage_storage_offset", TORCH_FN(set_storage));
  library.impl("set_.source_Storage", TORCH_FN(at::native::set_));
  library.impl("set_.source_Tensor", TORCH_FN(at::native::set_tensor_));
  library.impl("is_set_to", TORCH_FN(at::native::is_set_to));
  library.impl("record_stream", TORCH_FN(record_stream));
  library.impl("_has_compatible_shallow_copy_type", TORCH_FN(has_compatible_shallow_copy_type));
}

// Answering here too keeps the question away from __torch_dispatch__, as on other devices.
TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) {
  library.impl("_has_compatible_shallow_copy_type", TORCH_FN(has_compatible_shallow_copy_type));
}

}  // namespace
}  // namespace npu::aten
