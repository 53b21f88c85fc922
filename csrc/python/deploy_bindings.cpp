// torch_npu._C.deploy: reads and runs .npu files.
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include "csrc/aten/lowered_program.h"
#include "csrc/backend/driver_instance.h"
#include "csrc/backend/errors.h"
#include "csrc/backend/streams.h"
#include "csrc/backend/tensor_memory.h"
#include "csrc/python/compile_bindings.h"
#include "csrc/python/field_conversion.h"
#include "csrc/python/identity_bindings.h"
#include "csrc/runtime/deploy/model_run.h"

namespace npu::python {
namespace {

namespace py = pybind11;
using runtime::Model;
using Tensors = std::vector<at::Tensor>;

template <class Call>
decltype(auto) without_gil(const Call& call) {
  const py::gil_scoped_release others_may_run;
  return backend::translate_errors(call);
}

struct DeviceModel {
  std::unique_ptr<Model> model;
  c10::DeviceIndex device;
  mutable std::mutex turns;

  // `source` is a path, or a file's bytes.
  template <class Source>
  DeviceModel(const Source& source, c10::DeviceIndex index) : device(index) {
    model = without_gil([&] {
      const ModelReader reader{ModelBytes(source)};
      return std::make_unique<Model>(backend::driver(), reader, stream());
    });
  }
  DeviceModel(const DeviceModel&) = delete;
  DeviceModel& operator=(const DeviceModel&) = delete;
  // In a forked child the driver's lock may be held for ever.
  ~DeviceModel() {
    if (backend::running_driver() == nullptr) std::ignore = model.release();
  }

  // Raises in a forked child.
  runtime::Stream stream() const {
    backend::driver();
    return backend::current_stream(device);
  }

  bool has_stages_and_state() const {
    const Manifest& manifest = model->manifest();
    return !manifest.states.empty() &&
           !std::ranges::all_of(manifest.entries, [](const Entry& entry) { return entry.reads.empty(); });
  }

  // The inputs are contiguous, and on the device.
  Tensors run(const Tensors& inputs, size_t entry_index) const {
    const Entry& entry = model->manifest().entries.at(entry_index);
    return without_gil([&] {
      const runtime::Stream current = stream();
      std::vector<runtime::TensorType> types;
      std::vector<runtime::Address> addresses;
      for (const at::Tensor& input : inputs) {
        const bool is_written = entry.inputs.at(types.size()).is_written;
        types.push_back({aten::to_dtype(input.scalar_type()), input.sizes().vec()});
        addresses.push_back(is_written ? backend::write_address(input) : backend::read_address(input));
      }
      Tensors outputs(entry.outputs.size());
      const auto place = [&](size_t index, const runtime::TensorType& type) {
        outputs[index] = backend::empty_contiguous(type.sizes, aten::to_scalar_type(type.dtype), device);
        return backend::write_address(outputs[index]);
      };
      // Another thread's run must not change the state between two stages.
      std::unique_lock turn(turns, std::defer_lock);
      if (has_stages_and_state()) turn.lock();
      runtime::ModelRun run(*model, model->plan(entry, types), std::move(addresses), place);
      while (!run.is_submitted()) {
        std::vector<double> seconds;
        const Model::Plan& plan = run.submit_stage(current, aten::is_profiling() ? &seconds : nullptr);
        if (!seconds.empty()) aten::add_to_profile(reinterpret_cast<uintptr_t>(&plan), plan.program, seconds);
        if (!run.is_submitted()) model->driver().synchronize(model->driver().record(current));
      }
      return outputs;
    });
  }
};

std::unique_ptr<DeviceModel> model_from_memory(const py::buffer& content, c10::DeviceIndex device) {
  const py::buffer_info view = content.request();
  TORCH_CHECK_VALUE(PyBuffer_IsContiguous(view.view(), 'C'), "the bytes of a model must be contiguous");
  const std::span bytes(static_cast<const std::byte*>(view.ptr), view.size * view.itemsize);
  return std::make_unique<DeviceModel>(bytes, device);
}

// What a caller needs to know of each entry.
py::list signatures(const DeviceModel& self) {
  py::list entries;
  for (const Entry& entry : self.model->manifest().entries) {
    entries.append(py::dict(py::arg("name") = to_plain(entry.name), py::arg("front_end") = to_plain(entry.front_end),
                            py::arg("inputs") = to_plain(entry.inputs), py::arg("outputs") = to_plain(entry.outputs)));
  }
  return entries;
}

// The main program's memory plan and disassembly, or None if the guards refuse the facts.
py::object describe(const GuardedExecutable& executable, const Dims& facts) {
  const std::optional<Instance> instance = executable.instantiate(facts);
  if (!instance) return py::none();
  const Program& main = instance->executable.main;
  return py::dict(py::arg("arguments") = to_plain(main.arguments), py::arg("arena_bytes") = main.arena_bytes,
                  py::arg("disassembly") = to_plain(disassemble(main)),
                  py::arg("results") = to_plain(instance->results), py::arg("jumps") = jumps_of(main));
}

py::dict read_model(const std::string& path) {
  const ModelReader reader(path);
  without_gil([&] { reader.verify_data(); });
  py::dict model = to_plain(reader.manifest());
  model["format_version"] = reader.container().header.format_version;
  model["isa_version"] = reader.container().header.isa_version;
  model["features"] = reader.container().header.features;
  model["data_bytes"] = reader.data().size_bytes;
  model["has_source_map"] =
      reader.container().header.format_version == 1 || reader.container().find(kSourceMapSection) != nullptr;
  return model;
}

void bind_files(py::module_& module) {
  py::register_local_exception_translator(
      [](std::exception_ptr thrown) {  // NOLINT(performance-unnecessary-value-param)
        try {
          std::rethrow_exception(std::move(thrown));
        } catch (const std::system_error& error) {
          PyErr_SetObject(PyExc_OSError, py::make_tuple(error.code().value(), error.code().message()).ptr());
        } catch (const BadModelFile& error) {
          PyErr_SetObject(PyExc_RuntimeError, to_plain(std::string(error.what())).ptr());
        }
      });
  module.def("read_model", read_model);
}

}  // namespace

void bind_deployment(py::module_& module) {
  bind_files(module);
  module.def("describe", describe);
  module.def("admits", [](const GuardedExecutable& executable, const Dims& facts) { return executable.admits(facts); });
  py::class_<DeviceModel>(module, "Model")
      .def(py::init<const std::string&, c10::DeviceIndex>())
      .def_static("from_memory", model_from_memory)
      .def("run", &DeviceModel::run, py::arg("inputs"), py::arg("entry") = 0)
      .def("reset", [](const DeviceModel& self) { without_gil([&] { self.model->reset(self.stream()); }); })
      .def("seed",
           [](const DeviceModel& self, uint64_t seed) { without_gil([&] { self.model->seed(seed, self.stream()); }); })
      .def_property_readonly("entries", signatures);
}

}  // namespace npu::python
