#include "compiler/model/package_weights.h"

#include <algorithm>

namespace npu::model {
namespace {

// Below this, a second form costs less than the program that would derive it.
constexpr int64_t kLeastSavedBytes = 4096;

int64_t bytes_of(const Stored* stored) { return *tensor_bytes(stored->type.dtype, stored->type.sizes); }

Bytes content_of(const Stored* stored) {
  NPU_CHECK(stored->content != nullptr, stored->name, " has no values to store");
  Bytes content = stored->content();
  NPU_CHECK(std::ssize(content.view) == bytes_of(stored), stored->name, " has ", content.view.size(),
            " bytes, but its shape needs ", bytes_of(stored));
  return content;
}

// Weights and the constants that are derived from them, with no link to any other.
struct Family {
  std::vector<const Stored*> weights;
  std::set<const ConstantKey*> constants;
};

std::vector<Family> find_families(const std::map<ConstantKey, Program>& programs) {
  std::map<const Stored*, std::vector<const ConstantKey*>> uses;
  for (const auto& [key, program] : programs) {
    for (const Stored* source : key.second) uses[source].push_back(&key);
  }
  std::vector<Family> families;
  std::set<const Stored*> seen;
  for (const auto& [first, keys] : uses) {
    if (!seen.insert(first).second) continue;
    Family& family = families.emplace_back(Family{{first}});
    for (size_t next = 0; next < family.weights.size(); ++next) {
      for (const ConstantKey* key : uses.at(family.weights[next])) {
        if (!family.constants.insert(key).second) continue;
        std::ranges::copy_if(key->second, std::back_inserter(family.weights),
                             [&](const Stored* source) { return seen.insert(source).second; });
      }
    }
  }
  return families;
}

}  // namespace

void PackageWeights::choose_forms() {
  for (const auto& [weights, constants] : find_families(programs_)) {
    std::map<const Stored*, int> forms;
    int64_t plain_bytes = 0;
    int64_t baked_bytes = 0;
    for (const Stored* weight : weights) {
      forms[weight] = read_.contains(weight) ? 1 : 0;
      plain_bytes += bytes_of(weight);
      baked_bytes += forms[weight] * bytes_of(weight);
    }
    for (const ConstantKey* key : constants) {
      const int64_t size_bytes = programs_.at(*key).arguments.back().size_bytes;
      baked_bytes += size_bytes;
      for (const Stored* source : key->second) forms[source] += 2 * size_bytes >= bytes_of(source) ? 1 : 0;
    }
    const bool repeats = std::ranges::any_of(
        forms, [](const auto& form) { return form.second > 1 && bytes_of(form.first) >= kLeastSavedBytes; });
    // As codes are that no instruction reads as they are.
    const bool widens = baked_bytes >= 3 * plain_bytes && std::ranges::any_of(weights, [](const Stored* weight) {
                          return size_bytes(weight->type.dtype) == 1 && bytes_of(weight) >= kLeastSavedBytes;
                        });
    if (!widens && (!repeats || 2 * baked_bytes < 3 * plain_bytes)) continue;
    for (const ConstantKey* key : constants) derived_at_load_.insert(*key);
  }
}

Binding PackageWeights::bind(const Stored* stored) {
  if (const auto known = stored_bindings_.find(stored); known != stored_bindings_.end()) return known->second;
  const Bytes content = content_of(stored);
  const bool is_zeros =
      stored->is_state && std::ranges::all_of(content.view, [](std::byte byte) { return byte == std::byte{0}; });
  std::vector<Blob>& blobs = stored->is_state ? manifest_.states : manifest_.weights;
  blobs.push_back({stored->name, is_zeros ? Blob::kZeros : writer_.add(content.view), bytes_of(stored)});
  return stored_bindings_[stored] = {stored->is_state ? Binding::Kind::kState : Binding::Kind::kWeight,
                                     std::ssize(blobs) - 1};
}

Binding PackageWeights::bind(const ConstantKey& key) {
  if (const auto known = derived_bindings_.find(key); known != derived_bindings_.end()) return known->second;
  std::string names;
  for (const Stored* source : key.second) names += (names.empty() ? "" : ", ") + source->name;
  const std::string name = "derived(" + names + ")";
  if (derived_at_load_.contains(key)) {
    Dims sources;
    for (const Stored* source : key.second) sources.push_back(bind(source).index);
    manifest_.derived.push_back({name, programs_.at(key), std::move(sources)});
    return derived_bindings_[key] = {Binding::Kind::kDerived, std::ssize(manifest_.derived) - 1};
  }
  std::vector<Bytes> contents;
  std::vector<std::span<const std::byte>> views;
  views.reserve(key.second.size());
  for (const Stored* source : key.second) views.push_back(contents.emplace_back(content_of(source)).view);
  const std::vector<std::byte> result = derive_(programs_.at(key), views);
  manifest_.weights.push_back({name, writer_.add(result), std::ssize(result)});
  return derived_bindings_[key] = {Binding::Kind::kWeight, std::ssize(manifest_.weights) - 1};
}

}  // namespace npu::model
