// Structs that list their `fields`, as Python dicts. An enum is its name.
#pragma once

#include <pybind11/pybind11.h>

#include "device_model/program/guarded_executable.h"

namespace npu::python {

template <class T>
pybind11::object to_plain(const T& value) {
  namespace py = pybind11;
  if constexpr (std::is_enum_v<T>) {
    return py::str(name_of(value));
  } else if constexpr (std::is_same_v<T, std::string>) {
    return py::bytes(value).attr("decode")("utf-8", "replace");
  } else if constexpr (std::is_scalar_v<T> || std::is_same_v<T, GuardedExecutable>) {
    return py::cast(value, py::return_value_policy::copy);
  } else if constexpr (requires { value.size(); }) {
    py::list list;
    for (const auto& element : value) list.append(to_plain(element));
    return list;
  } else {
    py::dict dict;
    T::fields(value, [&](const char* name, const auto& field) { dict[name] = to_plain(field); });
    return dict;
  }
}

template <class T>
void from_plain(pybind11::handle plain, T& value) {
  if constexpr (std::is_enum_v<T>) {
    const auto* found = std::ranges::find(kNames<T>, plain.cast<std::string>());
    if (found == kNames<T>.end()) throw std::invalid_argument("unknown name " + plain.cast<std::string>());
    value = static_cast<T>(found - kNames<T>.begin());
  } else if constexpr (std::is_scalar_v<T> || std::is_same_v<T, std::string> || std::is_same_v<T, GuardedExecutable>) {
    value = plain.cast<T>();
  } else if constexpr (requires { value.size(); }) {
    for (const pybind11::handle element : plain) from_plain(element, value.emplace_back());
  } else {
    T::fields(value, [&](const char* name, auto& field) { from_plain(plain[name], field); });
  }
}

}  // namespace npu::python
