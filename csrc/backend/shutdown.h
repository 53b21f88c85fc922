#pragma once

namespace npu::backend {

// Brings autograd's device threads and the device to rest. Call it before the interpreter finalises, without the GIL.
// Raises a fault that nothing has reported yet. The device stays usable.
void prepare_for_exit();

}  // namespace npu::backend
