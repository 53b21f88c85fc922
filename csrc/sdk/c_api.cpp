#include <algorithm>
#include <atomic>
#include <chrono>
#include <system_error>
#include <thread>

#include "csrc/runtime/deploy/job.h"
#include "csrc/runtime/deploy/names.h"
#include "csrc/sdk/include/npu.h"
#include "device_model/isa/fault.h"
#include "device_model/isa/operand.h"

using namespace npu;
using namespace npu::runtime;

struct npu_model {
  std::shared_ptr<Model> model;
  std::shared_ptr<RunQueue> queue;
  const Entry* entry;  // Null if there are several, and none was chosen.
};
struct npu_buffer {
  std::shared_ptr<HostBuffer> buffer;
};
struct npu_job {
  Job job;
};
struct npu_event {
  std::shared_ptr<Run> run;
};

namespace {

static_assert(NPU_MAX_RANK == isa::kMaxRank && NPU_FLOAT64 + 1 == kDTypeBytes.size());
static_assert(NPU_FLOAT32 == static_cast<int>(DType::kF32));

thread_local std::string last_error;

struct Timeout : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Never destroyed, as the caller's static objects may outlive ours.
Driver& driver() {
  static Driver& instance = *new Driver([] {
    Config config = Config::from_environment();
    config.device_count = 1;
    config.launch_blocking = false;
    return config;
  }());
  return instance;
}

npu_status failed(npu_status status, const std::exception& error) {
  last_error = error.what();
  return status;
}

template <class Body>
npu_status guarded(const Body& body) {
  try {
    body();
    return NPU_OK;
  } catch (const NewerModelFile& error) {
    return failed(NPU_ERROR_NEWER_FILE, error);
  } catch (const BadModelFile& error) {
    return failed(NPU_ERROR_BAD_FILE, error);
  } catch (const std::invalid_argument& error) {
    return failed(NPU_ERROR_INVALID_ARGUMENT, error);
  } catch (const std::system_error& error) {
    return failed(NPU_ERROR_IO, error);
  } catch (const OutOfMemory& error) {
    return failed(NPU_ERROR_OUT_OF_MEMORY, error);
  } catch (const std::bad_alloc& error) {
    return failed(NPU_ERROR_OUT_OF_MEMORY, error);
  } catch (const Fault& error) {
    return failed(NPU_ERROR_FAULT, error);
  } catch (const RunCancelled& error) {
    return failed(NPU_ERROR_CANCELLED, error);
  } catch (const Timeout& error) {
    return failed(NPU_ERROR_TIMEOUT, error);
  } catch (const std::exception& error) {
    return failed(NPU_ERROR_INTERNAL, error);
  }
}

template <class T>
T& given(T* pointer, const char* name) {
  if (pointer == nullptr) throw std::invalid_argument(std::string(name) + " is NULL");
  return *pointer;
}

template <class T>
const T& element(const std::vector<T>& list, size_t index, const std::string& kind) {
  if (index >= list.size()) {
    throw std::invalid_argument("there is no " + kind + ' ' + std::to_string(index) + ": the model has " +
                                std::to_string(list.size()));
  }
  return list[index];
}

npu_tensor_info describe(const std::string& name, DType dtype, const Dims& sizes, bool is_written) {
  npu_tensor_info info{name.c_str(), static_cast<npu_dtype>(dtype), is_written ? NPU_READ_WRITE : NPU_READ_ONLY,
                       sizes.size()};
  std::ranges::copy(sizes, info.sizes);
  info.size_bytes = tensor_bytes(dtype, sizes).value_or(-1);
  return info;
}

npu_tensor_info describe_output(const Entry& entry, const std::vector<TensorType>& types, size_t index) {
  const TensorType& type = element(types, index, "output");
  return describe(entry.outputs[index].name, type.dtype, type.sizes, true);
}

npu_model* load(const ModelReader& reader) {
  static std::atomic<unsigned> count = 0;
  const Stream stream{0, static_cast<int>(count++ % kStreamsPerDevice)};
  const auto model = std::make_shared<Model>(driver(), reader, stream);
  const std::vector<Entry>& entries = model->manifest().entries;
  return new npu_model{model, std::make_shared<RunQueue>(driver(), stream),
                       entries.size() == 1 ? entries.data() : nullptr};
}

const Entry& entry_of(const npu_model* model) {
  const npu_model& own = given(model, "model");
  return own.entry != nullptr ? *own.entry : only_entry(own.model->manifest(), "choose one with npu_model_entry");
}

void wait_until_ended(const Run& run, int64_t timeout_ns) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  while (!run.has_ended()) {
    const std::chrono::nanoseconds left = std::chrono::nanoseconds(timeout_ns) - (Clock::now() - start);
    if (left.count() <= 0) throw Timeout("the run has not finished");
    std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(left, std::chrono::microseconds(100)));
  }
}

}  // namespace

const char* npu_last_error() { return last_error.c_str(); }

npu_status npu_model_load(const char* path, npu_model** model) {
  return guarded([&] {
    npu_model*& result = given(model, "model");
    result = load(ModelReader(&given(path, "path")));
  });
}

npu_status npu_model_load_memory(const void* data, size_t size_bytes, npu_model** model) {
  return guarded([&] {
    npu_model*& result = given(model, "model");
    if (data == nullptr && size_bytes > 0) throw std::invalid_argument("data is NULL");
    result = load(ModelReader(ModelBytes(std::span(static_cast<const std::byte*>(data), size_bytes))));
  });
}

void npu_model_free(npu_model* model) { delete model; }

size_t npu_model_entry_count(const npu_model* model) {
  return model != nullptr ? model->model->manifest().entries.size() : 0;
}

npu_status npu_model_entry_name(const npu_model* model, size_t index, const char** name) {
  return guarded([&] {
    given(name, "name") = element(given(model, "model").model->manifest().entries, index, "entry").name.c_str();
  });
}

npu_status npu_model_entry(npu_model* model, const char* name, npu_model** entry) {
  return guarded([&] {
    const npu_model& own = given(model, "model");
    npu_model*& result = given(entry, "entry");
    result = new npu_model{own.model, own.queue, &find_entry(own.model->manifest(), &given(name, "name"))};
  });
}

size_t npu_model_input_count(const npu_model* model) {
  return model != nullptr && model->entry != nullptr ? model->entry->inputs.size() : 0;
}

size_t npu_model_output_count(const npu_model* model) {
  return model != nullptr && model->entry != nullptr ? model->entry->outputs.size() : 0;
}

npu_status npu_model_input(const npu_model* model, size_t index, npu_tensor_info* info) {
  return guarded([&] {
    const ModelInput& input = element(entry_of(model).inputs, index, "input");
    Dims sizes;
    for (const Extent& extent : input.sizes) sizes.push_back(extent.dimension < 0 ? extent.offset : -1);
    given(info, "info") = describe(input.name, input.dtype, sizes, input.is_written);
  });
}

npu_status npu_model_output(const npu_model* model, size_t index, npu_tensor_info* info) {
  return guarded([&] {
    const ModelOutput& output = element(entry_of(model).outputs, index, "output");
    given(info, "info") = describe(output.name, output.dtype, output.sizes, true);
  });
}

npu_status npu_model_find_output(const npu_model* model, const char* name, size_t* index) {
  return guarded([&] { given(index, "index") = find_output(entry_of(model), &given(name, "name")); });
}

npu_status npu_model_reset(npu_model* model) {
  return guarded([&] {
    const npu_model& own = given(model, "model");
    own.queue->add([target = own.model](Stream stream) { target->reset(stream); });
  });
}

npu_status npu_model_seed(npu_model* model, uint64_t seed) {
  return guarded([&] {
    const npu_model& own = given(model, "model");
    own.queue->add([target = own.model, seed](Stream stream) { target->seed(seed, stream); });
  });
}

npu_status npu_buffer_import(void* data, size_t size_bytes, npu_access access, npu_buffer** buffer) {
  return guarded([&] {
    npu_buffer*& result = given(buffer, "buffer");
    if (data == nullptr && size_bytes > 0) throw std::invalid_argument("data is NULL");
    const std::span memory(static_cast<std::byte*>(data), size_bytes);
    result = new npu_buffer{std::make_shared<HostBuffer>(driver(), memory, access == NPU_READ_WRITE)};
  });
}

void npu_buffer_free(npu_buffer* buffer) {
  if (buffer != nullptr) buffer->buffer->release();
  delete buffer;
}

npu_status npu_job_create(npu_model* model, npu_job** job) {
  return guarded([&] {
    const npu_model& own = given(model, "model");
    npu_job*& result = given(job, "job");
    result = new npu_job{Job(own.model, entry_of(model), own.queue)};
  });
}

void npu_job_free(npu_job* job) { delete job; }

npu_status npu_job_bind_input(npu_job* job, size_t index, npu_buffer* buffer, npu_dtype dtype, size_t rank,
                              const int64_t* sizes) {
  return guarded([&] {
    Job& own = given(job, "job").job;
    const std::string& name = element(own.entry().inputs, index, "input").name;
    if (static_cast<size_t>(dtype) >= kDTypeBytes.size() || rank > NPU_MAX_RANK || (rank > 0 && sizes == nullptr)) {
      throw std::invalid_argument("input '" + name + "' has an unknown dtype, too many axes, or no sizes");
    }
    own.bind_input(index, given(buffer, "buffer").buffer, {static_cast<DType>(dtype), Dims(sizes, sizes + rank)});
  });
}

npu_status npu_job_output(npu_job* job, size_t index, npu_tensor_info* info) {
  return guarded([&] {
    Job& own = given(job, "job").job;
    given(info, "info") = describe_output(own.entry(), own.output_types(), index);
  });
}

npu_status npu_job_result(npu_job* job, size_t index, npu_tensor_info* info) {
  return guarded([&] {
    const Job& own = given(job, "job").job;
    given(info, "info") = describe_output(own.entry(), own.result_types(), index);
  });
}

npu_status npu_job_bind_output(npu_job* job, size_t index, npu_buffer* buffer) {
  return guarded([&] {
    Job& own = given(job, "job").job;
    element(own.entry().outputs, index, "output");
    own.bind_output(index, given(buffer, "buffer").buffer);
  });
}

npu_status npu_job_run(npu_job* job) {
  return guarded([&] { given(job, "job").job.submit()->synchronize(); });
}

npu_status npu_job_run_async(npu_job* job, npu_event** event) { return npu_job_run_after(job, 0, nullptr, event); }

npu_status npu_job_run_after(npu_job* job, size_t fence_count, const int* fences, npu_event** event) {
  return guarded([&] {
    npu_event*& result = given(event, "event");
    std::list<Fence> after;
    for (size_t index = 0; index < fence_count; ++index) {
      after.push_back(Fence::duplicate((&given(fences, "fences"))[index]));
    }
    result = new npu_event{given(job, "job").job.submit(std::move(after))};
  });
}

npu_status npu_event_wait(npu_event* event, int64_t timeout_ns) {
  return guarded([&] {
    Run& run = *given(event, "event").run;
    if (timeout_ns >= 0) wait_until_ended(run, timeout_ns);
    run.synchronize();
  });
}

npu_status npu_event_cancel(npu_event* event) {
  return guarded([&] { given(event, "event").run->cancel(); });
}

npu_status npu_event_fence(npu_event* event, int* fence) {
  return guarded([&] {
    int& result = given(fence, "fence");
    result = given(event, "event").run->fence().release();
  });
}

void npu_event_free(npu_event* event) { delete event; }
