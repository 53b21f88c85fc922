#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

namespace npu::aten {

inline bool is_mask(const c10::IValue& index) {
  if (!index.isTensor() || !index.toTensor().defined() || index.toTensor().dim() == 0) return false;
  return index.toTensor().scalar_type() == at::kBool || index.toTensor().scalar_type() == at::kByte;
}

// The indices of advanced indexing, with each mask replaced by the coordinates where it is true. Waits for the stream.
c10::List<std::optional<at::Tensor>> without_masks(const at::Tensor& self, c10::ArrayRef<c10::IValue> indices);

}  // namespace npu::aten
