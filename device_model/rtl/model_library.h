#pragma once

#include <dlfcn.h>

#include <memory>
#include <stdexcept>
#include <string>

namespace npu::rtl {

// A new ChipModel or CoreModel, from a library that Verilator has built. The library stays loaded.
template <class Model>
std::unique_ptr<Model> make_model(const std::string& library) {
  void* const handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* const make = handle != nullptr ? dlsym(handle, "npu_make_model") : nullptr;
  if (make == nullptr) throw std::runtime_error(std::string("the simulator cannot be loaded: ") + dlerror());
  return std::unique_ptr<Model>(reinterpret_cast<Model* (*)()>(make)());
}

}  // namespace npu::rtl
