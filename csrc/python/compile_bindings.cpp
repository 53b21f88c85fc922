// torch_npu._C.compiler: the op table and the compiler, for the FX importer.
#include "csrc/python/compile_bindings.h"

#include <ATen/MemoryOverlap.h>
#include <pybind11/functional.h>
#include <pybind11/stl.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/pybind.h>

#include <unordered_set>

#include "compiler/lower/op_table.h"
#include "csrc/aten/lowered_program.h"
#include "csrc/backend/tensor_memory.h"

namespace npu::python {
namespace {

namespace py = pybind11;
using aten::LoweredProgram;
using compiler::Value;

// A node of an importer's graph, which it keeps alive.
struct Handle {
  std::shared_ptr<compiler::Graph> graph;
  compiler::NodeId id;

  Value value() const { return {*graph, id}; }
};

struct RegionProgram {
  std::shared_ptr<const LoweredProgram> lowered;
  int64_t random_words;
};

class Importer {
 public:
  explicit Importer(at::ScalarType default_float) : default_float_(aten::to_dtype(default_float)) {}

  Handle input(const at::Tensor& tensor, bool is_static) { return handle(aten::add_input(*graph_, tensor, is_static)); }

  Handle placeholder(at::ScalarType dtype, const Dims& shape) {
    return handle(compiler::add_input(*graph_, aten::to_dtype(dtype), shape, contiguous_strides(shape)));
  }

  void set_origin(std::string name) {
    graph_->origin = static_cast<int>(origins_.size());
    origins_.push_back(std::move(name));
  }

  std::vector<std::optional<Handle>> call(const std::string& op, const py::list& arguments) {
    const auto entry = compiler::op_table().find(op);
    NPU_SUPPORTS(entry != compiler::op_table().end(), "it has no NPU kernel");
    compiler::Call call{*graph_, {}, default_float_};
    call.effects.random_words = random_words_;
    call.effects.random_inputs = random_inputs_;
    for (const py::handle argument : arguments) call.arguments.push_back(attribute(argument));
    std::vector<std::optional<Handle>> results;
    for (const Value result : entry->second.lower(call)) {
      results.push_back(result.id() == compiler::Call::kOmitted ? std::nullopt : std::optional(handle(result)));
    }
    NPU_SUPPORTS(call.effects.updates.empty(), "it changes an argument");
    random_words_ = call.effects.random_words;
    random_inputs_ = call.effects.random_inputs;
    if (!origins_.empty()) origins_.back() += call.effects.requirements;
    return results;
  }

  std::shared_ptr<RegionProgram> compile(const compiler::Options& options) const {
    return std::make_shared<RegionProgram>(
        RegionProgram{std::make_shared<LoweredProgram>(*graph_, "compiled graph", origins_, options), random_words_});
  }

 private:
  Handle handle(Value value) const { return {graph_, value.id()}; }

  static int64_t integer(py::handle number) {
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(number.ptr(), &overflow);
    NPU_SUPPORTS(overflow == 0, "an integer does not fit 64 bits");
    return value;
  }

  static compiler::Attribute attribute(py::handle argument) {
    if (argument.is_none()) return {};
    if (py::isinstance<Handle>(argument)) return compiler::TensorArgument{argument.cast<Handle&>().value()};
    if (py::isinstance<py::bool_>(argument)) return argument.cast<bool>();
    if (py::isinstance<py::int_>(argument)) return integer(argument);
    if (py::isinstance<py::float_>(argument)) return argument.cast<double>();
    if (py::isinstance<py::str>(argument)) return argument.cast<std::string>();
    if (THPDtype_Check(argument.ptr())) return aten::to_dtype(argument.cast<at::ScalarType>());
    NPU_SUPPORTS(py::isinstance<py::list>(argument), "the NPU has no use for a ", Py_TYPE(argument.ptr())->tp_name);
    Dims integers;
    std::vector<double> numbers;
    std::vector<std::optional<Value>> values;
    for (const py::handle element : argument) {
      if (py::isinstance<py::int_>(element)) integers.push_back(integer(element));
      if (py::isinstance<py::int_>(element) || py::isinstance<py::float_>(element))
        numbers.push_back(element.cast<double>());
      if (element.is_none()) values.emplace_back();
      if (py::isinstance<Handle>(element)) values.emplace_back(element.cast<Handle&>().value());
    }
    if (integers.size() == py::len(argument)) return integers;
    if (numbers.size() == py::len(argument)) return numbers;
    NPU_SUPPORTS(values.size() == py::len(argument), "a list mixes kinds of element");
    return values;
  }

  std::shared_ptr<compiler::Graph> graph_ = std::make_shared<compiler::Graph>();
  compiler::OriginNames origins_;
  DType default_float_;
  int64_t random_words_ = 0;
  std::vector<Value> random_inputs_;
};

// An input can be overwritten in place only if none of its memory is reached in another way.
bool can_overwrite(const LoweredProgram& program, std::span<const at::Tensor* const> tensors) {
  std::unordered_multiset<const c10::StorageImpl*> storages;
  for (const aten::ResultLayout& layout : program.results()) {
    if (layout.overwrites < 0) continue;
    if (storages.empty()) {
      for (const at::Tensor* tensor : tensors) storages.insert(tensor->storage().unsafeGetStorageImpl());
    }
    const at::Tensor& input = *tensors[layout.overwrites];
    if (storages.count(input.storage().unsafeGetStorageImpl()) > 1 ||
        at::has_internal_overlap(input) == at::MemOverlap::Yes) {
      return false;
    }
  }
  return true;
}

// The programs of one region of a graph, one for each set of input shapes, strides and numbers that it has met.
class Specialisations {
 public:
  explicit Specialisations(c10::DeviceIndex device) : device_(device) {}

  // `build(inputs)` gives the program for inputs like these, or None if there is none. Then so does this.
  py::object run(const py::tuple& inputs, const py::object& build) {
    aten::Words key;
    aten::Words words;
    c10::SmallVector<const at::Tensor*, 48> tensors;
    for (const py::handle input : inputs) {
      if (THPVariable_Check(input.ptr())) {
        const at::Tensor& given = THPVariable_Unpack(input.ptr());
        if (given.is_privateuseone() ? given.device().index() != device_ : !aten::is_host_scalar(given))
          return py::none();
        if (given.is_neg() || given._is_zerotensor()) return py::none();
        aten::describe(given, key);
        tensors.push_back(&given);
        words.push_back(aten::argument_word(given));
      } else if (py::isinstance<py::float_>(input)) {
        key.append({~uint64_t{0}, std::bit_cast<uint64_t>(input.cast<double>())});
      } else {
        key.append(
            {~uint64_t{py::isinstance<py::bool_>(input) ? 1U : 2U}, static_cast<uint64_t>(input.cast<int64_t>())});
      }
    }
    const auto program =
        programs_.find_or_make(key, [&] { return build(inputs).cast<std::shared_ptr<RegionProgram>>(); });
    if (!program || !can_overwrite(*program->lowered, tensors)) return py::none();
    std::vector<at::Tensor> results;
    {
      const py::gil_scoped_release others_may_run;
      for (const aten::ResultLayout& layout : program->lowered->results()) {
        results.push_back(layout.overwrites >= 0 ? *tensors[layout.overwrites] : layout.allocate(device_));
        words.push_back(backend::write_address(results.back()));
      }
      if (program->random_words > 0) {
        program->lowered->launch(std::move(words), device_, program->random_words, std::nullopt);
      } else {
        program->lowered->launch(words, device_);
      }
    }
    return py::cast(std::move(results));
  }

 private:
  static constexpr size_t kKeptPrograms = 64;

  c10::DeviceIndex device_;
  aten::ProgramCache<RegionProgram> programs_{kKeptPrograms};
};

void bind_importer(py::module_& module) {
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

  py::class_<Handle>(module, "Value")
      .def_property_readonly("shape", [](const Handle& handle) { return handle.value().shape(); })
      .def_property_readonly("dtype", [](const Handle& handle) { return aten::to_scalar_type(handle.value().dtype()); })
      .def("mark_output", [](const Handle& handle, Dims strides) { add_output(handle.value(), std::move(strides)); })
      .def("mark_update", [](const Handle& handle, const Handle& overwritten) {
        const auto input = *overwritten.value().node().as<compiler::op::Input>();
        add_output(handle.value(), input.strides, input.index);
      });
  py::class_<Importer>(module, "Importer")
      .def(py::init<at::ScalarType>())
      .def("input", &Importer::input)
      .def("placeholder", &Importer::placeholder)
      .def("set_origin", &Importer::set_origin)
      .def("call", &Importer::call)
      .def("compile", [](const Importer& importer, const std::set<std::string>& disabled_passes,
                         decltype(compiler::Options::dump) dump) {
        return importer.compile({{disabled_passes.begin(), disabled_passes.end()}, std::move(dump)});
      });
}

}  // namespace

void bind_compiler(py::module_& module) {
  bind_importer(module);
  py::class_<RegionProgram, std::shared_ptr<RegionProgram>>(module, "Program")
      .def_property_readonly("arena_bytes", [](const RegionProgram& program) { return program.lowered->arena_bytes(); })
      .def_property_readonly("peak_live_bytes",
                             [](const RegionProgram& program) { return program.lowered->peak_live_bytes(); });
  py::class_<Specialisations>(module, "Specialisations")
      .def(py::init<c10::DeviceIndex>())
      .def("run", [](Specialisations& self, const py::tuple& inputs, const py::object& build) {
        HANDLE_TH_ERRORS
        return self.run(inputs, build);
        END_HANDLE_TH_ERRORS_PYBIND
      });

  module.def("optional_passes", compiler::optional_passes);
  module.def("op_is_view", [] {
    std::map<std::string, bool> ops;
    for (const auto& [name, entry] : compiler::op_table()) ops[name] = entry.kind == compiler::OpKind::kView;
    return ops;
  });
  module.def("start_profile", aten::start_profile);
  module.def("stop_profile", [] {
    py::list rows;
    for (const auto& [program, index, instruction, source, seconds] : aten::stop_profile()) {
      rows.append(py::make_tuple(program, index, instruction, source, seconds));
    }
    return rows;
  });
}

}  // namespace npu::python
