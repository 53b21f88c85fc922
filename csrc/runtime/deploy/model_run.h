// One run of a model's entry. If some of its sizes depend on the data it has several stages, and between two of them
// the host reads such a size.
#pragma once

#include "csrc/runtime/deploy/model.h"

namespace npu::runtime {

// Not thread-safe. It must not outlive its model.
class ModelRun {
 public:
  // Gives the memory for an output, once its type is known.
  using Place = std::function<Address(size_t output, const TensorType& type)>;

  // `first` is from Model::plan.
  ModelRun(Model& model, std::shared_ptr<const Model::Plan> first, std::vector<Address> inputs, Place place);

  bool is_submitted() const { return is_submitted_; }
  // Queues the next stage. The one before must have run, with no fault. Throws std::invalid_argument if the model has
  // no program for the size that it gave. `seconds` is as for Model::launch.
  const Model::Plan& submit_stage(Stream stream, std::vector<double>* seconds = nullptr);

 private:
  Model& model_;
  std::shared_ptr<const Model::Plan> plan_;
  std::vector<Address> inputs_;
  std::vector<Address> outputs_;
  Place place_;
  Model::Carried carried_;
  std::shared_ptr<int64_t> count_;  // Null before the first stage.
  bool is_submitted_ = false;
};

// Types that are large enough for the outputs of a run that starts with `first`: with every size that depends on the
// data at its least, and with every one at its greatest. Throws std::invalid_argument if no program takes either.
std::vector<TensorType> largest_outputs(Model& model, const std::shared_ptr<const Model::Plan>& first);

}  // namespace npu::runtime
