#include "csrc/runtime/deploy/model_run.h"

#include <algorithm>

namespace npu::runtime {
namespace {

using Plan = Model::Plan;

// How far from the end of its range to look for a size that the program's conditions allow.
constexpr int64_t kMaxSizesTried = 64;

Dims facts_after(const Plan& plan, int64_t count) {
  Dims facts = plan.dimensions;
  facts[plan.entry->dimensions.size() + plan.variant->stage] = count;
  return facts;
}

std::shared_ptr<const Plan> extreme_successor(Model& model, const Plan& plan, bool is_greatest) {
  const Dimension& range = plan.entry->reads[plan.variant->stage];
  const int64_t most = std::clamp(plan.bound, range.least, range.most);
  for (int64_t step = 0; step < kMaxSizesTried && step <= most - range.least; ++step) {
    const Dims facts = facts_after(plan, is_greatest ? most - step : range.least + step);
    if (auto next = model.find_plan(*plan.entry, plan.variant->stage + 1, facts)) return next;
  }
  return nullptr;
}

}  // namespace

ModelRun::ModelRun(Model& model, std::shared_ptr<const Plan> first, std::vector<Address> inputs, Place place)
    : model_(model),
      plan_(std::move(first)),
      inputs_(std::move(inputs)),
      outputs_(plan_->outputs.size()),
      place_(std::move(place)) {}

const Plan& ModelRun::submit_stage(Stream stream, std::vector<double>* seconds) {
  const Entry& entry = *plan_->entry;
  if (count_) {
    const auto& [name, least, most] = entry.reads[plan_->variant->stage];
    if (*count_ < least || *count_ > std::min(most, plan_->bound)) {
      throw std::invalid_argument("the data makes " + name + " " + std::to_string(*count_) + ", but it must be from " +
                                  std::to_string(least) + " to " + std::to_string(std::min(most, plan_->bound)));
    }
    const Dims facts = facts_after(*plan_, *count_);
    const int64_t stage = plan_->variant->stage + 1;
    plan_ = model_.find_plan(entry, stage, facts);
    if (!plan_) refuse_dimensions(entry, DimsView(facts).first(entry.dimensions.size() + stage));
  }
  for (size_t index = 0; index < outputs_.size(); ++index) {
    if (plan_->variant->results[index] >= 0) outputs_[index] = place_(index, plan_->outputs[index]);
  }
  model_.launch(*plan_, inputs_, outputs_, stream, seconds, &carried_);
  is_submitted_ = plan_->variant->stage == std::ssize(entry.reads);
  if (is_submitted_) {
    carried_.clear();
  } else {
    count_ = std::make_shared<int64_t>(-1);
    const auto count = carried_.find(plan_->variant->stage);
    if (count == carried_.end()) return *plan_;
    model_.driver().download(std::as_writable_bytes(std::span(count_.get(), 1)), count->second.address(), stream,
                             count_);
  }
  return *plan_;
}

std::vector<TensorType> largest_outputs(Model& model, const std::shared_ptr<const Plan>& first) {
  std::vector<TensorType> largest = first->outputs;
  std::vector<int64_t> bytes(largest.size(), -1);
  for (const bool is_greatest : {true, false}) {
    for (auto plan = first; plan;) {
      for (size_t index = 0; index < largest.size(); ++index) {
        const TensorType& type = plan->outputs[index];
        if (plan->variant->results[index] < 0 || *tensor_bytes(type.dtype, type.sizes) <= bytes[index]) continue;
        largest[index] = type;
        bytes[index] = *tensor_bytes(type.dtype, type.sizes);
      }
      plan = plan->variant->stage < std::ssize(plan->entry->reads) ? extreme_successor(model, *plan, is_greatest)
                                                                   : nullptr;
    }
  }
  if (const auto unknown = std::ranges::find(bytes, -1); unknown != bytes.end()) {
    throw std::invalid_argument("the model has no program that gives the greatest size of output '" +
                                first->entry->outputs[unknown - bytes.begin()].name + "'");
  }
  return largest;
}

}  // namespace npu::runtime
