// torch_npu._C. Loading it registers the device with PyTorch; torch.accelerator then provides most of the interface.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/Generator.h>
#include <unistd.h>

#include "csrc/aten/fallback_policy.h"
#include "csrc/backend/driver_instance.h"
#include "csrc/backend/generator.h"
#include "csrc/backend/hooks.h"
#include "csrc/backend/shutdown.h"
#include "csrc/python/compile_bindings.h"
#include "csrc/python/onnx_bindings.h"
#include "csrc/python/provider_bindings.h"
#include "csrc/python/quantity_bindings.h"
#include "csrc/python/recording_bindings.h"
#include "csrc/python/simulation_bindings.h"
#include "csrc/python/testing_bindings.h"
#include "csrc/python/tile_bindings.h"
#include "device_model/engines/host/simd/host_target.h"

namespace npu::python {
namespace {

namespace py = pybind11;
using WithoutGil = py::call_guard<py::gil_scoped_release>;

// PyTorch asks this exception for its Python type. It needs no GIL, so it can cross from autograd's threads.
struct FallbackError final : torch::PyTorchError {
  using PyTorchError::PyTorchError;
  PyObject* python_type() override { return type; }
  static inline PyObject* type = nullptr;
};

// TORCH_WARN only prints when the op was called through torch.ops, as the ops of a compiled graph are.
void warn_in_python(const std::string& message) {
  const py::gil_scoped_acquire gil;
  if (PyErr_WarnEx(PyExc_UserWarning, message.c_str(), /*stack_level=*/1) != 0) throw py::error_already_set();
}

// Lets Ctrl-C end a wait for the device. Python handles signals on the process's first thread alone.
void raise_pending_signals() {
  if (gettid() != getpid()) return;
  const py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

void bind_device(py::module_& module) {
  backend::set_wait_hook(raise_pending_signals);
  module.def("set_memory_limit",
             [](int device, int64_t size_bytes) { backend::driver().set_memory_limit(device, size_bytes); });
  module.def("register_hooks", backend::register_hooks);
  module.def("hide_devices", backend::hide_devices);
  module.def("device_count", [] { return backend::config().device_count; });
  module.def("simd_target", simd::host_target);
  module.def("thread_count", [] { return backend::config().threads; });
  module.def("memory_limit_bytes", [] { return backend::config().memory_limit_bytes; });
  module.def("start_driver", [] { backend::driver(); }, WithoutGil());
  module.def("is_driver_running", [] { return backend::running_driver() != nullptr; });
  module.def("in_bad_fork", backend::in_bad_fork);
  module.def("synchronize_all_devices", backend::synchronize_all_devices, WithoutGil());
  module.def(
      "drain",
      [] {
        if (backend::driver_started()) backend::driver().drain();
      },
      WithoutGil());
  module.def("prepare_for_exit", backend::prepare_for_exit, WithoutGil());
  module.def("counters", [] {
    const runtime::Counters counters = backend::driver_started() ? backend::driver().counters() : runtime::Counters{};
    return std::pair(counters.submissions, counters.instructions);
  });
}

void bind_random(py::module_& module) {
  module.def("default_generator", [](c10::DeviceIndex device) {
    return py::reinterpret_steal<py::object>(THPGenerator_Wrap(backend::default_generator(device)));
  });
  module.def("seed_default_generators", backend::seed_default_generators);
}

void bind_fallback(py::module_& module) {
  FallbackError::type = PyErr_NewExceptionWithDoc("torch_npu.FallbackError",
                                                  "An op needed the CPU while the fallback policy was 'error'.",
                                                  PyExc_RuntimeError, nullptr);
  if (FallbackError::type == nullptr) throw py::error_already_set();
  module.attr("FallbackError") = py::handle(FallbackError::type);
  aten::set_fallback_reporter({
      .refuse = [](const std::string& message) { throw FallbackError(message); },
      .warn = warn_in_python,
  });

  module.def("fallback_policy", aten::fallback_policy);
  module.def("exchange_fallback_policy", aten::exchange_fallback_policy);
  static auto& observer = *new py::object;  // Leaked: it must not be released after the interpreter has ended.
  module.def("observe_fallbacks", [](const py::object& function) {
    observer = function;
    const aten::FallbackObserver tell = [](std::string_view op, std::string_view reason, int64_t size_bytes) {
      const py::gil_scoped_acquire gil;
      if (const py::object held = observer; !held.is_none()) held(op, reason, size_bytes);
    };
    aten::observe_fallbacks(function.is_none() ? nullptr : tell);
  });
  module.def("admit_fallback", aten::admit_fallback);
  module.def("fallback_counts", aten::fallback_counts);
  module.def("reset_fallback_counts", aten::reset_fallback_counts);
}

}  // namespace
}  // namespace npu::python

PYBIND11_MODULE(_C, module) {
  npu::python::bind_device(module);
  npu::python::bind_random(module);
  npu::python::bind_fallback(module);
  pybind11::module_ compiler = module.def_submodule("compiler");
  npu::python::bind_compiler(compiler);
  pybind11::module_ deploy = module.def_submodule("deploy");
  npu::python::bind_deployment(deploy);
  pybind11::module_ onnx = module.def_submodule("onnx");
  npu::python::bind_onnx(onnx);
  pybind11::module_ quantities = module.def_submodule("quantities");
  npu::python::bind_quantities(quantities);
  pybind11::module_ testing = module.def_submodule("testing");
  npu::python::bind_testing(testing);
  pybind11::module_ timing = module.def_submodule("timing");
  npu::python::bind_timing(timing);
  npu::python::bind_tiles(module);
  npu::python::bind_provider(module);
  pybind11::module_ recording = module.def_submodule("recording");
  npu::python::bind_recording(recording);
  npu::python::bind_simulation(module);
}
