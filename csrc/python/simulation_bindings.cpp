// torch_npu._C.simulation: the board, and programs on it.
#include "csrc/python/simulation_bindings.h"

#include <pybind11/stl.h>

#include <cstring>
#include <deque>
#include <system_error>

#include "csrc/runtime/deploy/signature.h"
#include "device_model/machine/loaded_program.h"
#include "device_model/package/model_reader.h"
#include "device_model/rtl/execution.h"

namespace npu::python {
namespace {

namespace py = pybind11;
using rtl::Board;
using rtl::LayerRun;

// The host's memory for a program's arguments. It starts as zeros.
class HostBuffers {
 public:
  std::byte* add(int64_t size_bytes, std::string_view content = {}) {
    std::vector<std::byte>& buffer = all_.emplace_back(std::max<size_t>(size_bytes, content.size()) + rtl::kSpareBytes);
    std::ranges::copy(std::as_bytes(std::span(content)), buffer.begin());
    return buffer.data();
  }

  // What `program` makes of these buffers.
  std::byte* derive(const Program& program, std::vector<std::byte*> sources) {
    const LoadedProgram checked(program);
    sources.push_back(add(program.arguments.back().size_bytes));
    rtl::run_on_host(program, sources);
    return sources.back();
  }

 private:
  std::deque<std::vector<std::byte>> all_;
};

py::bytes as_python(const std::byte* start, int64_t size_bytes) {
  return {reinterpret_cast<const char*>(start), static_cast<size_t>(size_bytes)};
}

std::unique_ptr<Board> make_board(std::string core, std::string chip, std::string firmware, int write_delay_cycles,
                                  uint32_t seed, int waveform) {
  const auto poll = [] {
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  };
  return std::make_unique<Board>(Board::Options{std::move(core), std::move(chip), std::move(firmware),
                                                rtl::memory_timing(load_target(rtl::kTargetName)), write_delay_cycles,
                                                seed, waveform, poll});
}

std::vector<std::byte*> bind_arguments(const ModelReader& reader, const Variant& variant, const Program& main,
                                       std::span<std::byte* const> inputs, std::span<std::byte* const> outputs,
                                       HostBuffers& memory) {
  const Manifest& manifest = reader.manifest();
  std::byte* const data = memory.add(static_cast<int64_t>(reader.data().size_bytes));
  read_weights(reader.bytes(), reader.data(),
               [&](int64_t offset, std::span<const std::byte> piece) { std::ranges::copy(piece, data + offset); });
  std::map<int64_t, std::byte*> states;
  std::vector<std::byte*> buffers;
  for (const auto [kind, index] : variant.bindings) {
    using enum Binding::Kind;
    if (kind == kInput || kind == kOutput) {
      buffers.push_back((kind == kInput ? inputs : outputs)[index]);
    } else if (kind == kWeight) {
      buffers.push_back(data + manifest.weights[index].offset_bytes);
    } else if (kind == kDerived) {
      std::vector<std::byte*> sources;
      for (const int64_t source : manifest.derived[index].sources) {
        sources.push_back(data + manifest.weights[source].offset_bytes);
      }
      buffers.push_back(memory.derive(manifest.derived[index].program, sources));
    } else if (kind == kState) {
      const Blob& first = manifest.states[index];
      std::byte*& state = states[index];
      if (state == nullptr) state = memory.add(first.size_bytes);
      if (first.offset_bytes != Blob::kZeros) std::memcpy(state, data + first.offset_bytes, first.size_bytes);
      buffers.push_back(state);
    } else {
      buffers.push_back(memory.add(main.arguments[buffers.size()].size_bytes));
    }
  }
  return buffers;
}

// Each input is its sizes and its bytes, in its declared type. Gives the variant that ran, its layers and the outputs.
py::tuple simulate_file(Board& board, const std::string& path, size_t entry_index,
                        const std::vector<std::pair<Dims, std::string>>& given, double most_cycles) {
  const ModelReader reader(path);
  const Entry& entry = reader.manifest().entries.at(entry_index);
  if (!entry.reads.empty()) throw std::invalid_argument("some of its sizes depend on the data");
  HostBuffers memory;
  std::vector<runtime::TensorType> types;
  std::vector<std::byte*> inputs;
  for (const auto& [sizes, content] : given) {
    const DType dtype = entry.inputs.at(types.size()).dtype;
    types.push_back({dtype, sizes});
    inputs.push_back(memory.add(tensor_bytes(dtype, sizes).value_or(0), content));
  }
  const Dims dimensions = runtime::solve_dimensions(entry, types);
  for (const Variant& variant : entry.variants) {
    const std::optional<Instance> instance = entry.instantiate(variant, dimensions);
    if (!instance) continue;
    const LoadedProgram checked(instance->executable.main);
    std::vector<std::byte*> outputs;
    Dims output_bytes;
    for (const int64_t result : variant.results) {
      output_bytes.push_back(*tensor_bytes(instance->results[result].dtype, instance->results[result].sizes));
      outputs.push_back(memory.add(output_bytes.back()));
    }
    const auto buffers = bind_arguments(reader, variant, instance->executable.main, inputs, outputs, memory);
    const auto layers = rtl::simulate(board, instance->executable, load_target(rtl::kTargetName), buffers, most_cycles);
    py::list results;
    for (size_t index = 0; index < outputs.size(); ++index)
      results.append(as_python(outputs[index], output_bytes[index]));
    return py::make_tuple(&variant - entry.variants.data(), layers, results);
  }
  runtime::refuse_dimensions(entry, dimensions);
}

// `inputs` are the bytes of every argument but the last, which is the result. `given` is a tile program, or None.
py::tuple run_tiles(Board& board, const GuardedExecutable& compiled, const std::vector<std::string>& inputs,
                    const py::object& given) {
  const std::optional<Instance> instance = compiled.instantiate({});
  if (!instance) throw std::invalid_argument("the executable's sizes are not fixed");
  const Executable& executable = instance->executable;
  if (inputs.size() + 1 != executable.argument_count()) throw std::invalid_argument("an input is missing");
  HostBuffers memory;
  std::vector<std::byte*> buffers;
  buffers.reserve(executable.main.arguments.size());
  for (size_t index = 0; index < executable.argument_count(); ++index) {
    buffers.push_back(
        memory.add(executable.main.arguments[index].size_bytes, index < inputs.size() ? inputs[index] : ""));
  }
  for (const auto& [program, numbers] : executable.constants) {
    std::vector<std::byte*> sources;
    for (const int number : numbers) {
      if (std::ssize(inputs.at(number)) < program.arguments[sources.size()].size_bytes) {
        throw std::invalid_argument("an input is too short");
      }
      sources.push_back(buffers[number]);
    }
    buffers.push_back(memory.derive(program, sources));
  }
  const auto layers = given.is_none()
                          ? rtl::simulate(board, executable, load_target(rtl::kTargetName), buffers, INFINITY)
                          : rtl::execute(board, executable.main, timing::describe(executable),
                                         given.cast<const tiles::TileProgram&>(), buffers);
  return py::make_tuple(as_python(buffers[inputs.size()], executable.main.arguments[inputs.size()].size_bytes), layers);
}

}  // namespace

void bind_simulation(py::module_& extension) {
  py::module_ module = extension.def_submodule("simulation");
  module.attr("TARGET") = rtl::kTargetName;
  py::class_<LayerRun>(module, "LayerRun")
      .def_readonly("instruction", &LayerRun::instruction)
      .def_readonly("name", &LayerRun::name)
      .def_property_readonly(
          "place",
          [](const LayerRun& self) { return std::array{"RTL", "model", "host"}[static_cast<size_t>(self.place)]; })
      .def_readonly("lack", &LayerRun::lack)
      .def_readonly("cycles", &LayerRun::cycles)
      .def_readonly("differing_results", &LayerRun::differing_results)
      .def_readonly("modelled_cycles", &LayerRun::modelled_cycles);
  py::class_<Board>(module, "Board")
      .def(py::init(&make_board))
      .def_property_readonly("cycles", &Board::cycles)
      .def_property_readonly("reports", &Board::reports)
      .def("read",
           [](const Board& self, uint64_t address, int64_t size_bytes) {
             return as_python(self.memory().at(address, size_bytes).data(), size_bytes);
           })
      .def("end_waveform", &Board::end_waveform)
      .def("run",
           [](Board& self, const std::vector<uint64_t>& commands, uint64_t most_cycles) {
             const auto [fault, busy_cycles] = self.run(commands, most_cycles);
             return std::pair(fault ? std::optional(static_cast<int>(*fault)) : std::nullopt, busy_cycles);
           })
      .def("simulate_file", simulate_file)
      .def("run_tiles", run_tiles);
}

}  // namespace npu::python
