#include "csrc/python/testing_bindings.h"

#include <pybind11/stl.h>

#include "csrc/aten/fallback_policy.h"
#include "csrc/backend/driver_instance.h"
#include "csrc/backend/errors.h"
#include "csrc/python/call_sites.h"

namespace npu::python {

void bind_testing(pybind11::module_& module) {
  using ReleasesGil = pybind11::call_guard<pybind11::gil_scoped_release>;
  backend::set_site_hook(current_site);
  module.def("set_site_rules", set_site_rules);
  module.def("exchange_sanitizing", backend::exchange_sanitizing, ReleasesGil());
  module.def(
      "raise_report",
      [] {
        if (backend::driver_started()) backend::translate_errors([] { backend::driver().throw_report(); });
      },
      ReleasesGil());
  module.def(
      "exchange_schedule",
      [](const std::string& text) {
        return backend::exchange_schedule(runtime::Schedule::parse(text, "The schedule")).text();
      },
      ReleasesGil());
  module.def(
      "inject_fault",
      [](int device, int stream, std::optional<int> kind, int64_t after) {
        if (!kind) return backend::driver().inject_out_of_memory({device, stream}, after);
        backend::driver().inject_fault({device, stream}, static_cast<FaultKind>(*kind), after);
      },
      ReleasesGil());
  module.def(
      "reset_device", [](int device) { return backend::driver_started() && backend::driver().reset_device(device); },
      ReleasesGil());
  module.def(
      "has_raised_loss",
      [](int device) { return backend::driver_started() && backend::driver().has_thrown_loss(device); }, ReleasesGil());
  module.def("shortcuts_taken", [] { return backend::driver().shortcuts_taken(); });
  module.def("head_starts_used", [] { return backend::driver().head_starts_used(); });
  module.def("has_read_environment", backend::has_read_environment);
  module.def("fallback_totals", aten::fallback_totals);
}

}  // namespace npu::python
