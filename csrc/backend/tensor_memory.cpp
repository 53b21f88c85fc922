#include "csrc/backend/tensor_memory.h"

#include <ATen/EmptyTensor.h>

#include "csrc/backend/allocator.h"

namespace npu::backend {
namespace {

at::Tensor with_new_storage(size_t size_bytes, caffe2::TypeMeta dtype, c10::DeviceIndex device) {
  c10::Storage storage(c10::Storage::use_byte_size_t(), size_bytes, allocate(size_bytes, device), &device_allocator(),
                       /*resizable=*/true);
  return at::detail::make_tensor<c10::TensorImpl>(std::move(storage), kTensorKeys, dtype);
}

}  // namespace

at::Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType dtype,
                         c10::DeviceIndex device) {
  const caffe2::TypeMeta type = c10::scalarTypeToTypeMeta(dtype);
  at::Tensor tensor = with_new_storage(at::detail::computeStorageNbytes(sizes, strides, type.itemsize()), type, device);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
  return tensor;
}

at::Tensor empty_contiguous(at::IntArrayRef sizes, at::ScalarType dtype, c10::DeviceIndex device) {
  const caffe2::TypeMeta type = c10::scalarTypeToTypeMeta(dtype);
  at::Tensor tensor =
      with_new_storage(at::detail::computeStorageNbytesContiguous(sizes, type.itemsize()), type, device);
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  return tensor;
}

void set_geometry(const at::Tensor& tensor, at::IntArrayRef sizes, at::IntArrayRef strides, int64_t storage_offset) {
  // Memory first: if there is none, the tensor must not be left describing more than it owns.
  const size_t needed_bytes = at::detail::computeStorageNbytes(sizes, strides, tensor.itemsize(), storage_offset);
  c10::StorageImpl& storage = *tensor.storage().unsafeGetStorageImpl();
  if (needed_bytes > storage.nbytes()) resize_storage(storage, needed_bytes);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, storage_offset);
}

}  // namespace npu::backend
