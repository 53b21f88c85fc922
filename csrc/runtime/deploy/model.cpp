#include "csrc/runtime/deploy/model.h"

#include <algorithm>

#include "device_model/isa/fault.h"
#include "device_model/isa/operand.h"

namespace npu::runtime {
namespace {

constexpr size_t kKeptPlansPerEntry = 64;
// The state that holds a seed, and a position among its numbers.
constexpr std::string_view kGeneratorName = "<generator>";

Dims offsets_of(const std::vector<Blob>& states) {
  Dims offsets{0};
  for (const Blob& state : states) {
    offsets.push_back(std::min(offsets.back() + round_up(state.size_bytes, kBlobAlignmentBytes), isa::kMaxElements));
  }
  return offsets;
}

}  // namespace

Model::Model(Driver& driver, const ModelReader& reader, Stream stream)
    : driver_(driver),
      shared_manifest_(std::make_shared<const Manifest>(reader.manifest())),
      manifest_(*shared_manifest_),
      data_(driver, reader, stream),
      state_offsets_(offsets_of(manifest_.states)),
      state_(driver, state_offsets_.back(), stream) {
  try {
    for (const Entry& entry : manifest_.entries) {
      for (const Variant& variant : entry.variants) plans_.push_back(make_plan(entry, variant, variant.example));
    }
    for (const DerivedWeight& weight : manifest_.derived) derive(weight, stream);
  } catch (const Fault& fault) {
    reader.bytes().refuse(std::string("is malformed: ") + fault.what());
  }
  reset(stream);
  driver.synchronize(driver.record(stream));
}

void Model::derive(const DerivedWeight& weight, Stream stream) {
  const auto executable = driver_.load({weight.program}, "derived weight");
  std::vector<uint64_t> words;
  for (const int64_t source : weight.sources) words.push_back(data_.address() + manifest_.weights[source].offset_bytes);
  words.push_back(derived_.emplace_back(driver_, weight.size_bytes(), stream).address());
  driver_.launch(*executable, words, stream);
}

std::shared_ptr<const Model::Plan> Model::make_plan(const Entry& entry, const Variant& variant,
                                                    const Dims& dimensions) const {
  std::optional<Instance> instance = entry.instantiate(variant, dimensions);
  if (!instance) return nullptr;
  instance->executable.identify = [guarded =
                                       std::shared_ptr<const GuardedExecutable>(shared_manifest_, &variant.executable),
                                   dimensions] { return guarded->identities_at(dimensions).value_or(Identities()); };
  Plan plan{&entry,   dimensions,
            &variant, driver_.load(instance->executable, "exported model"),
            {},       instance->executable.main};
  for (const int64_t result : variant.results) {
    TensorType& type = plan.outputs.emplace_back();
    if (result >= 0) type = {instance->results[result].dtype, instance->results[result].sizes};
  }
  if (variant.stage < std::ssize(entry.reads)) plan.bound = instance->results[variant.bound].sizes[1];
  return std::make_shared<const Plan>(std::move(plan));
}

std::shared_ptr<const Model::Plan> Model::plan(const Entry& entry, std::span<const TensorType> inputs) {
  Dims facts = solve_dimensions(entry, inputs);
  facts.resize(facts.size() + entry.reads.size());
  std::shared_ptr<const Plan> found = find_plan(entry, 0, facts);
  if (!found) refuse_dimensions(entry, DimsView(facts).first(entry.dimensions.size()));
  return found;
}

std::shared_ptr<const Model::Plan> Model::find_plan(const Entry& entry, int64_t stage, const Dims& facts) {
  const std::lock_guard lock(mutex_);
  const auto known = std::ranges::find_if(plans_, [&](const auto& plan) {
    return plan->entry == &entry && plan->variant->stage == stage && plan->dimensions == facts;
  });
  if (known != plans_.end()) {
    plans_.splice(plans_.begin(), plans_, known);
    return plans_.front();
  }
  for (const Variant& variant : entry.variants) {
    if (variant.stage != stage) continue;
    if (std::shared_ptr<const Plan> made = make_plan(entry, variant, facts)) {
      if (plans_.size() >= kKeptPlansPerEntry * manifest_.entries.size()) plans_.pop_back();
      return plans_.emplace_front(std::move(made));
    }
  }
  return nullptr;
}

void Model::enter(Stream stream) {
  data_.enter(stream);
  state_.keep_for(stream);
  for (const DeviceAllocation& weight : derived_) weight.keep_for(stream);
  if (state_used_.capture == 0 && driver_.record(stream).capture == 0) driver_.wait(stream, state_used_);
}

void Model::launch(const Plan& plan, std::span<const Address> inputs, std::span<const Address> outputs, Stream stream,
                   std::vector<double>* seconds, Carried* carried) {
  if (carried == nullptr && !plan.entry->reads.empty()) throw std::invalid_argument("the model has several stages");
  std::list<DeviceAllocation> scratch;
  std::vector<uint64_t> words;
  words.reserve(plan.program.arguments.size());
  for (const auto [kind, index] : plan.variant->bindings) {
    switch (kind) {
      case Binding::Kind::kInput:
        words.push_back(inputs[index]);
        break;
      case Binding::Kind::kOutput:
        words.push_back(outputs[index]);
        break;
      case Binding::Kind::kWeight:
        words.push_back(data_.address() + manifest_.weights[index].offset_bytes);
        break;
      case Binding::Kind::kDerived:
        words.push_back(derived_[index].address());
        break;
      case Binding::Kind::kState:
        words.push_back(state_.address() + state_offsets_[index]);
        break;
      case Binding::Kind::kScratch:
        words.push_back(
            scratch.emplace_back(driver_, plan.program.arguments[words.size()].size_bytes, stream).address());
        break;
      case Binding::Kind::kCarried:
        words.push_back(carried->try_emplace(index, driver_, plan.program.arguments[words.size()].size_bytes, stream)
                            .first->second.address());
        break;
      case Binding::Kind::kUnused:
        words.push_back(0);
    }
  }
  const std::lock_guard lock(mutex_);
  enter(stream);
  if (seconds != nullptr && !plan.program.words.empty()) {
    *seconds = driver_.profile(*plan.executable, words, stream);
  } else {
    driver_.launch(*plan.executable, words, stream);
  }
  if (!manifest_.states.empty()) state_used_ = driver_.record(stream);
}

void Model::reset(Stream stream) {
  static const auto zeros = std::make_shared<const std::vector<std::byte>>(256 << 10);
  const std::lock_guard lock(mutex_);
  enter(stream);
  for (size_t index = 0; index < manifest_.states.size(); ++index) {
    const Blob& first = manifest_.states[index];
    const Address state = state_.address() + state_offsets_[index];
    if (first.offset_bytes != Blob::kZeros) {
      driver_.copy(state, data_.address() + first.offset_bytes, first.size_bytes, stream);
      continue;
    }
    for (int64_t done = 0; done < first.size_bytes; done += std::ssize(*zeros)) {
      const std::span piece = std::span(*zeros).first(std::min(std::ssize(*zeros), first.size_bytes - done));
      driver_.upload(state + done, piece, stream, zeros);
    }
  }
  if (!manifest_.states.empty()) state_used_ = driver_.record(stream);
}

void Model::seed(uint64_t seed, Stream stream) {
  const std::array<uint64_t, 2> generator{seed, 0};
  const auto state = std::ranges::find(manifest_.states, kGeneratorName, &Blob::name);
  if (state == manifest_.states.end() || state->size_bytes != sizeof generator) return;
  const std::lock_guard lock(mutex_);
  enter(stream);
  driver_.upload(state_.address() + state_offsets_[state - manifest_.states.begin()],
                 std::as_bytes(std::span(generator)), stream);
  state_used_ = driver_.record(stream);
}

}  // namespace npu::runtime
