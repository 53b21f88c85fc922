// torch_npu._C.compiler.Executable: its tables of IDs, and its source map.
#include "csrc/python/identity_bindings.h"

#include <pybind11/stl.h>

#include "csrc/python/field_conversion.h"
#include "csrc/python/region_inputs.h"
#include "device_model/isa/codec.h"

namespace npu::python {
namespace {

namespace py = pybind11;

// A file's name may hold any bytes, which Python gives as surrogates.
std::string encoded(py::handle text) { return text.attr("encode")("utf-8", "backslashreplace").cast<std::string>(); }

py::list sources_of(const GuardedExecutable& executable) {
  py::list list;
  if (const auto& sources = executable.pattern.executable.main.sources) {
    for (const auto& [name, op, module_path, file, line] : *sources) {
      list.append(py::make_tuple(to_plain(name), to_plain(op), to_plain(module_path), to_plain(file), line));
    }
  }
  return list;
}

void attach_sources(GuardedExecutable& executable, const py::list& list) {
  SourceMap sources;
  for (const py::handle source : list) sources.push_back(to_source(source.cast<py::tuple>()));
  executable.pattern.executable.attach(std::make_shared<const SourceMap>(std::move(sources)));
}

}  // namespace

Source to_source(const py::tuple& parts) {
  return {encoded(parts[0]), encoded(parts[1]), encoded(parts[2]), encoded(parts[3]), parts[4].cast<int64_t>()};
}

Dims facts_of(py::handle given) {
  if (!py::isinstance<py::tuple>(given)) return given.cast<Dims>();
  aten::Words facts;
  for (const py::handle input : given) add_facts(input, facts);
  return {facts.begin(), facts.end()};
}

void bind_identities(ExecutableClass& executable) {
  executable.def_property("sources", sources_of, attach_sources)
      .def_property_readonly("origins",
                             [](const GuardedExecutable& self) { return self.pattern.executable.main.origins; })
      .def_property_readonly("ops", [](const GuardedExecutable& self) { return to_plain(self.identities.ops); })
      .def("identities", [](const GuardedExecutable& self, py::handle given) {
        const std::optional<Identities> identities = self.identities_at(facts_of(given));
        if (!identities) throw std::invalid_argument("the executable does not take these sizes");
        return to_plain(*identities);
      });
}

std::vector<std::array<int64_t, 3>> jumps_of(const Program& program) {
  std::vector<std::array<int64_t, 3>> jumps;
  const std::vector<isa::Instruction> instructions = isa::decode(program.words);
  for (int64_t place = 0; place < std::ssize(instructions); ++place) {
    if (const auto* jump = std::get_if<isa::Jump>(&instructions[place]))
      jumps.push_back({place, jump->distance, jump->trips});
  }
  return jumps;
}

}  // namespace npu::python
