// torch_npu._C.recording: the recorder, and what a replay needs of the device.
#include "csrc/python/recording_bindings.h"

#include <pybind11/stl.h>

#include "csrc/backend/driver_instance.h"
#include "csrc/python/field_conversion.h"
#include "csrc/python/identity_bindings.h"
#include "csrc/python/recorded_places.h"
#include "csrc/runtime/recording/player.h"
#include "csrc/runtime/recording/program_costs.h"
#include "csrc/runtime/recording/recorder_options.h"
#include "device_model/isa/codec.h"
#include "device_model/isa/disassembler.h"
#include "device_model/package/checksum.h"

namespace npu::python {
namespace {

namespace py = pybind11;

// The reverse of to_plain.
template <class T>
void read_plain(py::handle plain, T& value) {
  if constexpr (std::is_enum_v<T>) {
    const auto found = std::ranges::find(kNames<T>, plain.cast<std::string>());
    if (found == kNames<T>.end()) throw py::value_error("there is no kind " + plain.cast<std::string>());
    value = static_cast<T>(found - kNames<T>.begin());
  } else if constexpr (std::is_scalar_v<T> || std::is_same_v<T, std::string>) {
    value = plain.cast<T>();
  } else if constexpr (requires { value.size(); }) {
    for (const py::handle element : plain) read_plain(element, value.emplace_back());
  } else {
    T::fields(value, [&](const char* name, auto& field) {
      if (plain.contains(name)) read_plain(plain[name], field);
    });
  }
}

std::span<std::byte> contiguous_bytes(const py::buffer_info& view) {
  if (PyBuffer_IsContiguous(view.view(), 'C') == 0) throw py::value_error("the bytes must be contiguous");
  return {static_cast<std::byte*>(view.ptr), static_cast<size_t>(view.size * view.itemsize)};
}

// An executable from a replay package. Each of its programs is valid.
struct RecordedCode {
  Executable executable;

  explicit RecordedCode(const py::dict& plain) {
    read_plain(plain, executable);
    if (executable.constants.size() > executable.main.arguments.size()) isa::malformed("it has too many constants");
    for (int64_t which = -1; which < std::ssize(executable.constants); ++which) {
      std::ignore = LoadedProgram(program(which));
    }
  }

  // The main one is -1.
  const Program& program(int64_t constant) const {
    return constant < 0 ? executable.main : executable.constants.at(constant).program;
  }

  py::list instructions() const {
    py::list rows;
    for (const isa::Instruction& instruction : isa::decode(executable.main.words)) {
      py::list operands;
      isa::for_each_operand(instruction, [&](const isa::Operand& operand, isa::Access access) {
        if (operand.buffer == isa::kNoBuffer) return;
        operands.append(py::make_tuple(operand.buffer, name_of(operand.dtype), operand.offset, operand.sizes,
                                       operand.strides, access == isa::Access::kWrite));
      });
      rows.append(py::make_tuple(isa::name_of(instruction), isa::disassemble(instruction), operands));
    }
    return rows;
  }
};

void play(runtime::Player& player, const RecordedCode& code, int64_t constant, size_t first, size_t count,
          const std::map<size_t, py::buffer>& buffers) {
  const Program part = runtime::excerpt(code.program(constant), first, count);
  std::vector<py::buffer_info> views;
  std::map<size_t, std::span<std::byte>> memory;
  for (const auto& [index, buffer] : buffers) {
    const bool is_written = part.arguments.at(index).kind == Argument::Kind::kWrite;
    memory[index] = contiguous_bytes(views.emplace_back(buffer.request(is_written)));
  }
  const py::gil_scoped_release others_may_run;
  player.run(part, memory);
}

void bind_recorder(py::module_& module) {
  using Unlocked = py::call_guard<py::gil_scoped_release>;
  module.def(
      "start",
      [](std::string path, std::string producer, int64_t max_events) {
        backend::driver().start_recording({std::move(path), std::move(producer), number_current_place, max_events});
      },
      Unlocked());
  module.def("stop", [](const std::string& error) { backend::driver().stop_recording(error); }, Unlocked());
  module.def("take_places", take_places);
  module.def("current_layer", [] { return to_plain(current_layer()); });
}

}  // namespace

void bind_recording(py::module_& module) {
  bind_recorder(module);
  py::class_<Checksum>(module, "Checksum")
      .def(py::init<>())
      .def("add",
           [](Checksum& self, const py::buffer& buffer) {
             const py::buffer_info view = buffer.request();
             const std::span bytes = contiguous_bytes(view);
             const py::gil_scoped_release others_may_run;
             self.add(bytes);
           })
      .def("value", &Checksum::value);
  py::class_<RecordedCode>(module, "Code")
      .def(py::init<const py::dict&>())
      .def("instructions", &RecordedCode::instructions)
      .def("jumps", [](const RecordedCode& self) { return jumps_of(self.executable.main); })
      .def("excerpt", [](const RecordedCode& self,
                         size_t index) { return to_plain(runtime::excerpt(self.executable.main, index, 1)); })
      .def("costs", [](const RecordedCode& self, const std::vector<uint64_t>& addresses, const Target& target) {
        return py::bytes(runtime::program_costs(self.executable, addresses, target));
      });
  py::class_<runtime::Player>(module, "Player").def(py::init<int>()).def("run", play);
}

}  // namespace npu::python
