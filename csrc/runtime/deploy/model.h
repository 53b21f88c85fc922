// A .npu file on a device: its weights, its state, and a program for each entry and set of sizes that it has met.
#pragma once

#include <deque>
#include <list>
#include <map>
#include <mutex>

#include "csrc/runtime/deploy/model_data.h"
#include "csrc/runtime/deploy/signature.h"
#include "csrc/runtime/driver/driver.h"

namespace npu::runtime {

// Thread-safe. Launches that use the state run in the order of their submission, whatever their streams.
// It may be destroyed while launches are queued, but not after its driver.
class Model {
 public:
  struct Plan {
    const Entry* entry;
    Dims dimensions;  // And then the sizes that the data chooses.
    const Variant* variant;
    std::shared_ptr<const LoadedExecutable> executable;
    std::vector<TensorType> outputs;  // Those that other stages give have no sizes here.
    Program program;
    int64_t bound = 0;  // Of the size that is read after it.
  };
  // The tensors that one stage of a run leaves for later ones.
  using Carried = std::map<int64_t, DeviceAllocation>;

  // Verifies the whole file, and waits for `stream`. Throws as the reader does, or OutOfMemory.
  Model(Driver& driver, const ModelReader& reader, Stream stream);

  const Manifest& manifest() const { return manifest_; }
  Driver& driver() const { return driver_; }
  // The first stage of `entry`, which is one of manifest()'s. Throws std::invalid_argument, naming the input, if it
  // does not take these.
  std::shared_ptr<const Plan> plan(const Entry& entry, std::span<const TensorType> inputs);
  // Null if there is none.
  std::shared_ptr<const Plan> find_plan(const Entry& entry, int64_t stage, const Dims& facts);
  // The addresses are of row-major tensors of the plan's types. No written one may overlap another.
  // With `seconds` it waits, and gives the time of each instruction. Like reset(), it throws BadModelFile if the
  // weights are mapped from a file that has been overwritten. An entry of several stages is run by ModelRun.
  void launch(const Plan& plan, std::span<const Address> inputs, std::span<const Address> outputs, Stream stream,
              std::vector<double>* seconds = nullptr, Carried* carried = nullptr);
  // Gives the state the values that it had in the file.
  void reset(Stream stream);
  // Starts the random numbers again from this seed, if the model draws any.
  void seed(uint64_t seed, Stream stream);

 private:
  std::shared_ptr<const Plan> make_plan(const Entry& entry, const Variant& variant, const Dims& dimensions) const;
  void derive(const DerivedWeight& weight, Stream stream);
  // Keeps the model's memory for the stream, and makes that wait for the last use of the state.
  void enter(Stream stream);

  Driver& driver_;
  const std::shared_ptr<const Manifest> shared_manifest_;  // The plans' executables may outlive the model.
  const Manifest& manifest_;
  ModelData data_;
  std::deque<DeviceAllocation> derived_;
  Dims state_offsets_;  // And then the end of the last.
  const DeviceAllocation state_;
  std::mutex mutex_;
  Event state_used_;
  std::list<std::shared_ptr<const Plan>> plans_;  // The most recently used first.
};

}  // namespace npu::runtime
