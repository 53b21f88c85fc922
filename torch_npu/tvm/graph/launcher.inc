// Runs a region for TVM's virtual machine. This C++ follows npu.h in each library that TVM builds.
//
// A region's function takes its .npu file as a tensor of bytes, then its inputs, then room for its outputs.
// libnpu.so is opened at the first call, so the library links to nothing of ours.
#include <dlfcn.h>
#include <tvm/ffi/c_api.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

// One that the dynamic loader can find comes before the one in the package that built this.
void* npu_symbol(const char* name) {
  static void* const library = [] {
    for (const char* path : {"libnpu.so", NPU_INSTALLED_LIBRARY}) {
      if (void* opened = dlopen(path, RTLD_NOW)) return opened;
    }
    throw std::runtime_error(std::string("libnpu.so cannot be loaded. Put its folder in LD_LIBRARY_PATH. ") +
                             dlerror());
  }();
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) throw std::runtime_error(std::string("libnpu.so has no function ") + name);
  return symbol;
}

#define NPU(function)                                                                       \
  ([] {                                                                                     \
    static const auto found = reinterpret_cast<decltype(&function)>(npu_symbol(#function)); \
    return found;                                                                           \
  }())

void check(npu_status status) {
  if (status != NPU_OK) throw std::runtime_error(NPU(npu_last_error)());
}

template <class Kind>
using Owned = std::unique_ptr<Kind, void (*)(Kind*)>;

const DLTensor& tensor_of(const TVMFFIAny& argument) {
  if (argument.type_index != kTVMFFITensor && argument.type_index != kTVMFFIDLTensorPtr)
    throw std::runtime_error("an argument is not a tensor");
  const DLTensor& tensor = argument.type_index == kTVMFFITensor ? *TVMFFITensorGetDLTensorPtr(argument.v_obj)
                                                                : *static_cast<const DLTensor*>(argument.v_ptr);
  if (tensor.device.device_type != kDLCPU) throw std::runtime_error("a tensor is not in the host's memory");
  return tensor;
}

char* data_of(const DLTensor& tensor) { return static_cast<char*>(tensor.data) + tensor.byte_offset; }

size_t size_bytes_of(const DLTensor& tensor) {
  int64_t count = 1;
  for (int axis = tensor.ndim; axis-- > 0; count *= tensor.shape[axis]) {
    if (tensor.shape[axis] == 0) throw std::runtime_error("a tensor is empty");
    if (tensor.strides != nullptr && tensor.shape[axis] != 1 && tensor.strides[axis] != count)
      throw std::runtime_error("a tensor is not contiguous");
  }
  return static_cast<size_t>(count) * ((tensor.dtype.bits + 7) / 8);
}

class Region {
 public:
  void run(const TVMFFIAny* arguments, size_t count) {
    if (count == 0) throw std::runtime_error("the region's file is missing");
    npu_model* const model = loaded(tensor_of(arguments[0]));
    const size_t inputs = NPU(npu_model_input_count)(model);
    if (count != 1 + inputs + NPU(npu_model_output_count)(model))
      throw std::runtime_error("the region has another number of arguments");
    npu_job* job = nullptr;
    check(NPU(npu_job_create)(model, &job));
    const Owned<npu_job> owned_job(job, NPU(npu_job_free));
    std::vector<Owned<npu_buffer>> buffers;
    for (size_t index = 0; index + 1 < count; ++index) {
      const DLTensor& tensor = tensor_of(arguments[index + 1]);
      const size_t size_bytes = size_bytes_of(tensor);
      npu_buffer* buffer = nullptr;
      check(NPU(npu_buffer_import)(data_of(tensor), size_bytes, index < inputs ? NPU_READ_ONLY : NPU_READ_WRITE,
                                   &buffer));
      buffers.emplace_back(buffer, NPU(npu_buffer_free));
      npu_tensor_info info;
      if (index < inputs) {
        // The virtual machine has checked the type.
        check(NPU(npu_model_input)(model, index, &info));
        check(NPU(npu_job_bind_input)(job, index, buffer, info.dtype, tensor.ndim, tensor.shape));
        continue;
      }
      check(NPU(npu_job_output)(job, index - inputs, &info));
      if (!std::equal(info.sizes, info.sizes + info.rank, tensor.shape, tensor.shape + tensor.ndim))
        throw std::runtime_error("TVM and the NPU disagree on the shape of a result");
      check(NPU(npu_job_bind_output)(job, index - inputs, buffer));
    }
    check(NPU(npu_job_run)(job));
  }

 private:
  // A function is named for its file's checksum, so every call brings the same file.
  npu_model* loaded(const DLTensor& file) {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (!model_) {
      npu_model* model = nullptr;
      check(NPU(npu_model_load_memory)(data_of(file), size_bytes_of(file), &model));
      model_ = {model, NPU(npu_model_free)};
    }
    return model_.get();
  }

  std::mutex mutex_;
  Owned<npu_model> model_{nullptr, nullptr};
};

int launch(Region& region, const TVMFFIAny* arguments, int32_t count) {
  try {
    region.run(arguments, count);
    return 0;
  } catch (const std::exception& error) {
    TVMFFIErrorSetRaisedFromCStr("RuntimeError", (std::string("The NPU cannot run a region: ") + error.what()).c_str());
    return -1;
  }
}

}  // namespace

#define NPU_DEFINE_REGION(name)                                                                                      \
  static Region name;                                                                                                \
  extern "C" TVM_FFI_DLL_EXPORT int __tvm_ffi_##name(void*, const TVMFFIAny* arguments, int32_t count, TVMFFIAny*) { \
    return launch(name, arguments, count);                                                                           \
  }
