#pragma once

namespace npu::backend {

// Brings autograd's device threads and the device to rest. Call it before the interpreter finalises, without the GIL.
// Raises a fault that nothing has reported yet. The device stays usable. With `cancels`, queued work is dropped, and
// leaves a fault for any later wait.
void prepare_for_exit(bool cancels);

}  // namespace npu::backend
