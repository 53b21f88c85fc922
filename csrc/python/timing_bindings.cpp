// torch_npu._C.timing: targets, and the cost of executables on them.
#include <pybind11/stl.h>

#include <numeric>

#include "csrc/backend/driver_instance.h"
#include "csrc/python/compile_bindings.h"
#include "csrc/python/identity_bindings.h"
#include "csrc/python/region_inputs.h"
#include "device_model/targets/shortfalls.h"
#include "device_model/timing/engine_costs.h"
#include "device_model/timing/pricing.h"

namespace npu::python {
namespace {

namespace py = pybind11;

// A result that overwrites an input has its address. The results need not be the last arguments: in a file, the weights
// that were derived follow them.
std::vector<uint64_t> stand_in_addresses(const Instance& instance) {
  std::vector<uint64_t> addresses(instance.executable.argument_count());
  std::iota(addresses.begin(), addresses.end(), 0);
  auto result = instance.results.begin();
  for (size_t argument = 0; argument < addresses.size() && result != instance.results.end(); ++argument) {
    if (instance.executable.main.arguments[argument].kind != Argument::Kind::kWrite) continue;
    if (result->overwrites >= 0) addresses[argument] = result->overwrites;
    ++result;
  }
  return addresses;
}

struct PricedProgram {
  timing::Workload workload;
  Program main;
  // The last plan, which a fit prices again and again.
  mutable std::optional<std::pair<Target, timing::ChipPlan>> planned;

  // `given` is a region's inputs, or a list of an exported model's dimensions.
  PricedProgram(const GuardedExecutable& executable, py::handle given, std::optional<at::ScalarType> precision) {
    std::optional<Instance> instance = executable.instantiate(facts_of(given));
    if (!instance) throw std::invalid_argument("the executable does not take these sizes");
    workload = timing::describe(instance->executable, stand_in_addresses(*instance),
                                precision ? std::optional(aten::to_dtype(*precision)) : std::nullopt);
    main = std::move(instance->executable.main);
  }

  // The instruction and the type of each product that the target does not take.
  std::vector<std::pair<int64_t, std::string>> illegal_products(const Target& target) const {
    std::vector<std::pair<int64_t, std::string>> products;
    for (const timing::Step& step : workload.steps) {
      if (step.kind == timing::Step::Kind::kElementwise || (target.dtypes & bit(step.dtype)) != 0) continue;
      products.emplace_back(step.instruction, kLongDTypeNames[static_cast<size_t>(step.dtype)]);
    }
    return products;
  }

  // Each instruction that needs an op that the target lacks, with that op and the reason to give.
  std::vector<std::tuple<int, std::string, std::string>> shortfalls(const Target& target) const {
    std::vector<std::tuple<int, std::string, std::string>> found;
    Target lacking_one = target;
    for (const std::string& op : target.unsupported_ops) {
      lacking_one.unsupported_ops = {op};
      for (const auto& [instruction, reason] : find_shortfalls(main, lacking_one))
        found.emplace_back(instruction, op, reason);
    }
    std::ranges::sort(found);
    return found;
  }

  const timing::ChipPlan& plan_for(const Target& target) const {
    if (!planned || !timing::share_plans(planned->first, target))
      planned.emplace(target, timing::plan_chip(workload, target));
    return planned->second;
  }

  // The seconds, the switching energy and the DRAM bytes of a launch.
  std::tuple<double, double, double> totals(const Target& target) const {
    if (workload.steps.empty()) return {};
    const timing::Cost cost = timing::launch_cost(workload, timing::price(workload, target, plan_for(target)), target);
    return {cost.seconds, cost.dynamic_joules, cost.dram_bytes};
  }

  // The bytes of SRAM at its fullest, of the weights, and of those that stay on the chip.
  std::tuple<double, double, double> memory(const Target& target) const {
    const timing::ChipPlan& plan = plan_for(target);
    double weight_bytes = 0;
    double kept_bytes = 0;
    for (size_t index = 0; index < workload.values.size(); ++index) {
      const timing::Value& value = workload.values[index];
      if (value.kind != timing::Value::Kind::kWeight && value.kind != timing::Value::Kind::kParameter) continue;
      weight_bytes += value.size_bytes;
      kept_bytes += plan.on_chip[index] ? value.size_bytes : 0;
    }
    for (const timing::StepPlan& step : plan.steps)
      kept_bytes += step.kept ? static_cast<double>(step.kept->place.size_bytes) : 0;
    return {timing::peak_sram_bytes(workload, plan), weight_bytes, kept_bytes};
  }

  PricedProgram with_weight_bits(int bits) const {
    PricedProgram narrower = *this;
    narrower.workload = timing::with_weight_bits(workload, bits);
    narrower.planned.reset();
    return narrower;
  }

  py::list price(const Target& target) const {
    const std::vector<timing::StepCost> costs = timing::price(workload, target, plan_for(target));
    py::list rows;
    for (size_t index = 0; index < costs.size(); ++index) {
      const timing::Step& step = workload.steps[index];
      const timing::StepCost& cost = costs[index];
      rows.append(py::make_tuple(step.name, step.instruction, cost.seconds, cost.lead_seconds, cost.busy_seconds,
                                 cost.dram_bytes, cost.prefetched_bytes, cost.dynamic_joules,
                                 timing::multiply_adds(step), timing::peak_multiply_adds_per_cycle(step, target)));
    }
    return rows;
  }
};

}  // namespace

void bind_timing(py::module_& module) {
  py::class_<Target>(module, "Target")
      .def_readonly("name", &Target::name)
      .def_readonly("json", &Target::json)
      .def_readonly("clock_hz", &Target::clock_hz)
      .def_readonly("volts", &Target::volts)
      .def_readonly("launch_seconds", &Target::launch_seconds)
      .def_readonly("dtypes", &Target::dtypes)
      .def_readonly("unsupported_ops", &Target::unsupported_ops)
      .def_property_readonly("has_limits", &Target::has_limits)
      .def_property_readonly("sram_bytes", [](const Target& self) { return self.sram.size_bytes; })
      .def_property_readonly("dram_byte_joules", [](const Target& self) { return timing::transfer_joules(self, 1); })
      .def(py::pickle([](const Target& self) { return py::make_tuple(self.json); },
                      [](const py::tuple& state) { return parse_target(state[0].cast<std::string>()); }))
      .def_property_readonly("dram_bytes", [](const Target& self) { return self.dram.size_bytes; })
      .def_property_readonly("dram_bytes_per_second", [](const Target& self) { return self.dram.bytes_per_second; })
      .def_property_readonly("leakage_watts", timing::leakage_watts)
      .def("transfer", [](const Target& self, double size_bytes) {
        const timing::Cost cost = timing::copy_cost(size_bytes, true, self);
        return std::tuple(cost.seconds, cost.busy_seconds, cost.dynamic_joules);
      });
  py::class_<PricedProgram>(module, "Workload")
      .def(py::init<const GuardedExecutable&, py::handle, std::optional<at::ScalarType>>())
      .def_property_readonly("arena_bytes", [](const PricedProgram& self) { return self.main.arena_bytes; })
      .def("shortfalls", &PricedProgram::shortfalls)
      .def("price", &PricedProgram::price)
      .def("totals", &PricedProgram::totals)
      .def("memory", &PricedProgram::memory)
      .def("with_weight_bits", &PricedProgram::with_weight_bits)
      .def("call_seconds",
           [](const PricedProgram& self, const Target& target) { return timing::call_seconds(self.workload, target); })
      .def("illegal_products", &PricedProgram::illegal_products)
      .def("plan", [](const PricedProgram& self, const Target& target) {
        return timing::dump(self.workload, timing::plan_chip(self.workload, target));
      });
  module.def("builtin_names", builtin_target_names);
  module.def("load_target", load_target);
  module.def("parse_target", parse_target);
  module.def("current_target", [] { return &backend::config().chip(); }, py::return_value_policy::reference);
  module.attr("FIRST_URGENT_STREAM") = runtime::kFirstUrgentStream;
  module.def("totals", [] {
    const auto totals = backend::driver_started() ? backend::driver().modelled_totals() : runtime::ModelledTotals{};
    return std::tuple(totals.seconds, totals.energy_joules, totals.dram_bytes);
  });
  module.def("reset_totals", [] {
    if (backend::driver_started()) backend::driver().reset_modelled_totals();
  });
}

}  // namespace npu::python
