// torch_npu._C.compiler: the Module, for the FX importer.
#include "csrc/python/compile_bindings.h"

#include <pybind11/functional.h>
#include <pybind11/stl.h>
#include <torch/csrc/Dtype.h>

#include "compiler/model/bake.h"
#include "compiler/model/compilation.h"
#include "compiler/model/support.h"
#include "compiler/onnx/recorder.h"
#include "compiler/ops/op_table.h"
#include "csrc/backend/driver_instance.h"
#include "csrc/backend/errors.h"
#include "csrc/backend/streams.h"
#include "csrc/python/identity_bindings.h"
#include "csrc/python/region_inputs.h"
#include "csrc/runtime/deploy/derive.h"
#include "device_model/targets/target.h"

namespace npu::python {
namespace {

namespace py = pybind11;
using model::Module, model::Ref, model::Stored;

model::Operand::List to_operands(py::handle given);

model::Operand to_operand(py::handle given) {
  if (given.is_none()) return {};
  if (py::isinstance<py::bool_>(given)) return given.cast<bool>();
  if (py::isinstance<py::int_>(given)) {
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(given.ptr(), &overflow);
    NPU_SUPPORTS(overflow == 0, "an integer does not fit 64 bits");
    return value;
  }
  if (py::isinstance<Ref>(given)) return given.cast<Ref>();
  if (py::isinstance<Extent>(given)) return given.cast<Extent>();
  if (py::isinstance<py::float_>(given)) return given.cast<double>();
  if (py::isinstance<py::str>(given)) return given.cast<std::string>();
  if (THPDtype_Check(given.ptr())) return aten::to_dtype(given.cast<at::ScalarType>());
  NPU_SUPPORTS(py::isinstance<py::list>(given), "the NPU has no use for a ", Py_TYPE(given.ptr())->tp_name);
  return to_operands(given);
}

model::Operand::List to_operands(py::handle given) {
  model::Operand::List operands;
  for (const py::handle element : given) operands.push_back(to_operand(element));
  return operands;
}

std::shared_ptr<Stored> make_stored(std::string name, at::ScalarType dtype, Dims sizes,
                                    const std::function<at::Tensor()>& values, bool is_state) {
  auto stored =
      std::make_shared<Stored>(Stored{std::move(name), {aten::to_dtype(dtype), std::move(sizes)}, {}, is_state});
  if (values) {
    stored->content = [values] {
      const auto tensor = std::make_shared<const at::Tensor>(values());
      TORCH_CHECK(tensor->is_cpu() && tensor->is_contiguous(), "stored values must be contiguous, and on the CPU");
      return model::Bytes{{static_cast<const std::byte*>(tensor->const_data_ptr()), tensor->nbytes()}, tensor};
    };
  }
  return stored;
}

using NamedModule = std::tuple<std::string, const Module*, std::string>;

void bake_package(const std::vector<NamedModule>& given, const std::string& path, c10::DeviceIndex device,
                  std::string producer, bool keeps_source_map) {
  std::vector<model::NamedModule> entries;
  entries.reserve(given.size());
  for (const auto& [name, module, front_end] : given) entries.push_back({name, module, front_end});
  const model::Derive derive = [=](const Program& program, std::span<const std::span<const std::byte>> sources) {
    return backend::translate_errors(
        [&] { return runtime::derive(backend::driver(), backend::current_stream(device), program, sources); });
  };
  const py::gil_scoped_release others_may_run;
  bake(entries, path, derive,
       {std::move(producer), keeps_source_map ? SourceMapChoice::kKeep : SourceMapChoice::kLeaveOut});
}

void bind_operands(py::module_& module) {
  py::class_<Ref>(module, "Ref").def_readonly("statement", &Ref::statement).def("result", [](Ref self, int index) {
    return self[index];
  });
  py::class_<Extent>(module, "Extent").def(py::init<int64_t, int64_t, int64_t>());
  py::class_<Stored, std::shared_ptr<Stored>>(module, "Stored").def(py::init(&make_stored));
  py::enum_<model::Input::Kind>(module, "InputKind")
      .value("VARIABLE", model::Input::Kind::kVariable)
      .value("STATIC", model::Input::Kind::kStatic)
      .value("IMMEDIATE", model::Input::Kind::kImmediate)
      .value("NUMBER", model::Input::Kind::kNumber);
}

void bind_recording(py::class_<Module>& module) {
  module.def(py::init([](at::ScalarType default_float) { return Module(aten::to_dtype(default_float)); }))
      .def("variable",
           [](Module& self, std::string name, int64_t least, int64_t most, int64_t example, int64_t varies_from) {
             return self.variable({{std::move(name), least, most}, example, varies_from});
           })
      .def("set_source", [](Module& self, const py::tuple& source) { self.set_source(to_source(source)); })
      .def("input",
           [](Module& self, std::string name, at::ScalarType dtype, py::handle sizes, py::handle strides,
              model::Input::Kind kind) {
             return self.input({std::move(name), aten::to_dtype(dtype), to_operands(sizes),
                                strides.is_none() ? std::nullopt : std::optional(to_operands(strides)), kind});
           })
      .def("stored", [](Module& self, std::shared_ptr<Stored> tensor) { return self.stored(std::move(tensor)); })
      .def("call",
           [](Module& self, std::string op, py::handle operands, const py::kwargs& given) {
             model::NamedOperands named;
             for (const auto& [name, operand] : given)
               named.emplace_back(name.cast<std::string>(), to_operand(operand));
             return self.call(std::move(op), to_operands(operands), named);
           })
      .def("expect", [](Module& self, Ref result, at::ScalarType dtype,
                        Dims sizes) { self.expect(result, {aten::to_dtype(dtype), std::move(sizes)}); })
      .def("output", [](Module& self, std::string name, py::handle value,
                        Dims order) { self.output(std::move(name), to_operand(value), std::move(order)); })
      .def("read_size",
           [](Module& self, Ref count, py::handle most, std::string name, int64_t least, int64_t limit) {
             return self.read_size(count, to_operand(most), {std::move(name), least, limit});
           })
      .def("update", &Module::update)
      .def("set_facts", [](Module& self, py::handle facts) { self.set_facts(to_operands(facts)); });
}

void bind_compilation(py::class_<Module>& module) {
  module.def("support", [](const Module& self, const Target* target, std::optional<at::ScalarType> floats_as) {
    std::map<int, std::string> reasons;
    for (auto& [statement, reason] :
         support(self, target, floats_as ? std::optional(aten::to_dtype(*floats_as)) : std::nullopt)) {
      reasons[statement] = std::move(reason);
    }
    return reasons;
  });
  // With the bytes of its arena, and of the most that is live at once.
  module.def("compile", [](const Module& self, const std::set<std::string>& disabled_passes,
                           decltype(compiler::Options::dump) dump, std::vector<ValueId> keep) {
    model::Compiled compiled = compile(self, {.disabled_passes = {disabled_passes.begin(), disabled_passes.end()},
                                              .dump = std::move(dump),
                                              .keep = std::move(keep)});
    return std::tuple(std::move(compiled.executable), compiled.arena_bytes, compiled.peak_live_bytes);
  });
}

// For a front end that has no types of its own to go by.
void bind_typed_recorder(py::module_& module) {
  using onnx::Recorder;
  py::class_<Recorder>(module, "Recorder")
      .def(py::init([] { return std::make_unique<Recorder>(nullptr); }))
      .def_property_readonly("module", &Recorder::module)
      .def("variable", [](Recorder& self, std::string name, int64_t least, int64_t most,
                          int64_t example) { return self.variable({{std::move(name), least, most}, example}); })
      .def("input",
           [](Recorder& self, std::string name, at::ScalarType dtype, py::handle sizes, model::Input::Kind kind) {
             return self.input({std::move(name), aten::to_dtype(dtype), to_operands(sizes), std::nullopt, kind});
           })
      .def("stored", [](Recorder& self, const Stored& tensor) { return self.stored(tensor.name, tensor); })
      .def("call", [](Recorder& self, std::string op,
                      py::handle operands) { return self.call(std::move(op), to_operands(operands)); })
      .def("varies", [](const Recorder& self, Ref value) { return self.varies(value); })
      .def("type_of", [](const Recorder& self, Ref tensor) {
        const model::Item item = self.item(tensor);
        const compiler::Value value = *model::tensor_in(item);
        return std::pair(aten::to_scalar_type(value.dtype()), compiler::examples(value.shape()));
      });
}

// For each input: a header, and then a tensor's sizes and strides in turns, or a number's bits.
std::vector<Dims> facts_by_input(const py::tuple& inputs) {
  std::vector<Dims> all;
  for (const py::handle input : inputs) {
    aten::Words facts;
    add_facts(input, facts);
    all.emplace_back(facts.begin(), facts.end());
  }
  return all;
}

std::vector<Dims> probes_of(const std::vector<std::array<int64_t, 3>>& ranges) {
  std::vector<model::Variable> variables;
  variables.reserve(ranges.size());
  for (const auto& [least, most, example] : ranges) variables.push_back({{"", least, most}, example});
  return probes(variables);
}

}  // namespace

void bind_compiler(py::module_& module) {
  // Whether a lowering finds its arguments wrong or beyond the device, the eager kernel decides what happens.
  static const py::handle refusal = py::exception<compiler::Unsupported>(module, "Refusal").release();
  py::register_local_exception_translator(
      [](std::exception_ptr thrown) {  // NOLINT(performance-unnecessary-value-param)
        try {
          std::rethrow_exception(std::move(thrown));
        } catch (const compiler::Unsupported& error) {
          py::set_error(refusal, error.what());
        } catch (const compiler::InvalidArgument& error) {
          py::set_error(refusal, error.what());
        }
      });
  bind_operands(module);
  py::class_<Module> recording(module, "Module");
  bind_recording(recording);
  bind_compilation(recording);
  bind_typed_recorder(module);
  bind_launches(module);
  module.def("bake", bake_package);
  module.def("facts_of", facts_by_input);
  module.def("probes", probes_of);
  module.def("optional_passes", compiler::optional_passes);
  module.def("op_is_view", [] {
    std::map<std::string, bool> ops;
    for (const auto& [name, entry] : compiler::op_table()) ops[name] = entry.kind == compiler::OpKind::kView;
    return ops;
  });
}

}  // namespace npu::python
