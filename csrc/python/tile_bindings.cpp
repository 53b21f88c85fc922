// torch_npu._C.tiles: tile programs for one product of integer matrices, from the planner or from outside.
#include "csrc/python/tile_bindings.h"

#include <pybind11/stl.h>

#include "device_model/program/guarded_executable.h"
#include "device_model/rtl/execution.h"
#include "device_model/tiles/given_tiles.h"
#include "device_model/tiles/interpreter.h"
#include "device_model/timing/pricing.h"

namespace npu::python {
namespace {

namespace py = pybind11;

// Such a product is a convolution of one-pixel images, so its rows are the nest's lines.
constexpr std::array kMatrixAxes{timing::kLines, timing::kColumns, timing::kDepth};
using GivenBox = std::array<std::pair<int64_t, int64_t>, 3>;  // The first and the count, along each of those.
using GivenPart = std::tuple<int, GivenBox, int64_t>;         // The access, its box, and its offset in SRAM.
using GivenParts = std::vector<GivenPart>;
using GivenTile = std::tuple<GivenParts, GivenBox, GivenParts, GivenParts>;  // Loads, pass, its operands, stores.
using Memory = std::vector<std::vector<std::byte>>;

tiles::Box to_box(const GivenBox& given) {
  tiles::Box box;
  for (size_t axis = 0; axis < given.size(); ++axis) box[kMatrixAxes[axis]] = {given[axis].first, given[axis].second};
  return box;
}

std::vector<tiles::Part> to_parts(const GivenParts& given) {
  std::vector<tiles::Part> parts;
  parts.reserve(given.size());
  for (const auto& [access, box, offset_bytes] : given)
    parts.push_back({.access = access, .box = to_box(box), .offset_bytes = offset_bytes});
  return parts;
}

class TiledProduct {
 public:
  TiledProduct(const GuardedExecutable& compiled, Target target) : target_(std::move(target)) {
    std::optional<Instance> instance = compiled.instantiate({});
    if (!instance) throw std::invalid_argument("the executable's sizes are not fixed");
    executable_ = std::move(instance->executable);
    workload_ = timing::describe(executable_);
    if (workload_.steps.size() != 1 || !workload_.steps[0].nest)
      throw std::invalid_argument("it does not compile to one instruction");
    plan_ = timing::plan_chip(workload_, target_);
  }

  int64_t area_bytes() const { return plan_.tile_area_bytes; }

  std::vector<double> operand_bytes() const {
    std::vector<double> sizes;
    for (const timing::Access& access : workload_.steps[0].accesses) sizes.push_back(access.size_bytes);
    return sizes;
  }

  std::pair<double, double> planned_cost() const {
    const timing::Cost cost = timing::launch_cost(workload_, timing::price(workload_, target_, plan_), target_);
    return {cost.seconds, cost.dram_bytes};
  }

  tiles::TileProgram planned() const { return tiles::write_tiles(workload_, target_, plan_); }

  tiles::TileProgram assemble(const std::vector<GivenTile>& given, int64_t sums_offset_bytes,
                              int64_t sums_bytes) const {
    const int64_t depth = workload_.steps[0].nest->sizes[timing::kDepth];
    std::vector<tiles::Tile> all;
    all.reserve(given.size());
    for (const auto& [loads, box, operands, stores] : given) {
      const auto [first, count] = box[2];
      const tiles::Pass pass{
          0, to_box(box), to_parts(operands), first == 0, first + count == depth, sums_offset_bytes, sums_bytes};
      all.push_back({to_parts(loads), {pass}, to_parts(stores)});
    }
    return tiles::overlap_tiles(workload_, area_bytes(), std::move(all));
  }

  std::pair<double, double> cost(const tiles::TileProgram& program) const {
    const timing::Cost cost = tiles::price_tiles(workload_, target_, program);
    return {cost.seconds, cost.dram_bytes};
  }

  // `inputs` are the bytes of every argument but the last, which is the result. With no program, the engines run it.
  py::bytes run(const tiles::TileProgram* program, const std::vector<std::string>& inputs) const {
    Memory memory = memory_with(inputs);
    if (program != nullptr) {
      tiles::interpret(executable_.main, workload_, *program, memory);
    } else {
      std::vector<std::byte*> buffers;
      for (std::vector<std::byte>& buffer : memory) buffers.push_back(buffer.data());
      rtl::run_on_host(executable_.main, buffers);
    }
    return {reinterpret_cast<const char*>(memory[inputs.size()].data()),
            static_cast<size_t>(executable_.main.arguments[inputs.size()].size_bytes)};
  }

 private:
  // With the derived constants.
  Memory memory_with(const std::vector<std::string>& inputs) const {
    if (inputs.size() + 1 != executable_.argument_count()) throw std::invalid_argument("an input is missing");
    Memory memory;
    for (const Argument& argument : executable_.main.arguments) {
      const auto given = std::as_bytes(memory.size() < inputs.size() ? std::span<const char>(inputs[memory.size()])
                                                                     : std::span<const char>());
      memory.emplace_back(given.begin(), given.end())
          .resize(std::max<size_t>(given.size(), argument.size_bytes) + rtl::kSpareBytes);
    }
    size_t place = executable_.argument_count();
    for (const auto& [derivation, sources] : executable_.constants) {
      std::vector<std::byte*> buffers;
      for (const int source : sources) {
        if (std::ssize(memory[source]) < derivation.arguments[buffers.size()].size_bytes)
          throw std::invalid_argument("an input is too short");
        buffers.push_back(memory[source].data());
      }
      buffers.push_back(memory[place++].data());
      rtl::run_on_host(derivation, buffers);
    }
    return memory;
  }

  Target target_;
  Executable executable_;
  timing::Workload workload_;
  timing::ChipPlan plan_;
};

}  // namespace

void bind_tiles(py::module_& extension) {
  py::module_ module = extension.def_submodule("tiles");
  py::class_<tiles::TileProgram>(module, "Program").def("__len__", [](const tiles::TileProgram& self) {
    return std::ranges::count_if(self.stages.at(0).tiles, [](const tiles::Tile& tile) { return !tile.passes.empty(); });
  });
  py::class_<TiledProduct>(module, "Product")
      .def(py::init<const GuardedExecutable&, Target>())
      .def_property_readonly("area_bytes", &TiledProduct::area_bytes)
      .def_property_readonly("operand_bytes", &TiledProduct::operand_bytes)
      .def("planned_cost", &TiledProduct::planned_cost)
      .def("planned", &TiledProduct::planned)
      .def("assemble", &TiledProduct::assemble)
      .def("cost", &TiledProduct::cost)
      .def("run", &TiledProduct::run);
}

}  // namespace npu::python
