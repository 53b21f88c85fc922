#include "device_model/package/stages_section.h"

#include "device_model/package/section_words.h"

namespace npu {
namespace {

// This record is the format. There is one for each entry.
struct StoredStages {
  std::vector<Dimension> reads{};
  Dims stages{};  // By variant.
  Dims bounds{};

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("reads", self.reads);
    visit("stages", self.stages);
    visit("bounds", self.bounds);
  }
};

}  // namespace

std::vector<uint64_t> encode_stages(const Manifest& manifest) {
  std::vector<StoredStages> stored;
  for (const Entry& entry : manifest.entries) {
    stored.push_back({entry.reads});
    for (const Variant& variant : entry.variants) {
      stored.back().stages.push_back(variant.stage);
      stored.back().bounds.push_back(variant.bound);
    }
  }
  return to_section(stored);
}

void decode_stages(std::span<const uint64_t> words, Manifest& manifest) {
  const auto stored = from_section<std::vector<StoredStages>>("stages", words);
  if (stored.size() != manifest.entries.size()) isa::malformed("the stages are not those of the entries");
  for (size_t index = 0; index < stored.size(); ++index) {
    const auto& [reads, stages, bounds] = stored[index];
    Entry& entry = manifest.entries[index];
    if (stages.size() != entry.variants.size() || bounds.size() != stages.size()) {
      isa::malformed("the stages are not those of the programs");
    }
    entry.reads = reads;
    for (size_t variant = 0; variant < stages.size(); ++variant) {
      entry.variants[variant].stage = stages[variant];
      entry.variants[variant].bound = bounds[variant];
    }
  }
}

}  // namespace npu
