#include "device_model/package/manifest.h"

#include <algorithm>
#include <bitset>
#include <set>

#include "device_model/isa/codec.h"

namespace npu {
namespace {

using enum Binding::Kind;

void require(bool holds, const char* problem) {
  if (!holds) throw Fault(FaultKind::kMalformedProgram, problem);
}

bool is_index(int64_t index, size_t count) { return index >= 0 && static_cast<size_t>(index) < count; }
bool is_size(int64_t size) { return size >= 0 && size <= isa::kMaxElements; }

void check_signature(const Entry& entry) {
  std::vector<bool> is_chosen(entry.dimensions.size());
  for (const ModelInput& input : entry.inputs) {
    require(std::ssize(input.sizes) <= isa::kMaxRank, "an input has too many axes");
    for (const auto& [dimension, scale, offset] : input.sizes) {
      if (dimension == -1 && is_size(offset)) continue;
      require(is_index(dimension, is_chosen.size()) && scale > 0 && is_size(scale) && offset >= -isa::kMaxElements &&
                  offset <= isa::kMaxElements,
              "an input has an impossible size");
      is_chosen[dimension] = true;
    }
  }
  for (const ModelOutput& output : entry.outputs) {
    require(std::ssize(output.sizes) <= isa::kMaxRank, "an output has too many axes");
  }
  for (size_t index = 0; index < is_chosen.size(); ++index) {
    const Dimension& dimension = entry.dimensions[index];
    require(
        is_chosen[index] && is_size(dimension.least) && is_size(dimension.most) && dimension.least <= dimension.most,
        "a dimension has an impossible range, or belongs to no input");
  }
}

// Whether `sizes` is `declared`, with each -1 given a size or left out.
bool fits(DimsView declared, DimsView sizes) {
  std::bitset<isa::kMaxRank + 1> matched = 1;  // Bit n: the declared axes so far can be the first n of the sizes.
  for (const int64_t wanted : declared) {
    const auto before = matched;
    if (wanted != -1) matched.reset();
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      if (before[axis] && (wanted == -1 || wanted == sizes[axis])) matched.set(axis + 1);
    }
  }
  return matched[sizes.size()];
}

void check_blob(const Blob& blob, int64_t data_bytes) {
  require(is_size(blob.offset_bytes) && blob.offset_bytes % kBlobAlignmentBytes == 0 && is_size(blob.size_bytes) &&
              blob.offset_bytes + blob.size_bytes <= data_bytes,
          "a weight is outside the data");
}

void check_derived(const Manifest& manifest, const DerivedWeight& derived) {
  const std::vector<Argument>& arguments = derived.program.arguments;
  require(arguments.size() == derived.sources.size() + 1 && arguments.back().kind == Argument::Kind::kWrite &&
              is_size(derived.size_bytes()),
          "a derived weight's program does not fit it");
  for (size_t index = 0; index < derived.sources.size(); ++index) {
    require(is_index(derived.sources[index], manifest.weights.size()) && arguments[index].kind == Argument::Kind::kRead,
            "a derived weight's source is missing, or is written");
  }
  isa::decode(derived.program.words);
}

void check_binding(const Manifest& manifest, const Entry& entry, const Binding& binding, Argument::Kind kind) {
  const std::array<size_t, kNames<Binding::Kind>.size()> counts{1,
                                                                entry.inputs.size(),
                                                                entry.outputs.size(),
                                                                manifest.weights.size(),
                                                                manifest.states.size(),
                                                                1,
                                                                manifest.derived.size(),
                                                                entry.reads.empty() ? 0 : size_t{kMaxCarried}};
  require(is_index(binding.index, counts[static_cast<size_t>(binding.kind)]), "an argument is bound to nothing");
  const bool is_weight = binding.kind == kWeight || binding.kind == kDerived;
  const bool is_writable = binding.kind == kInput ? entry.inputs[binding.index].is_written : !is_weight;
  require(kind == Argument::Kind::kRead || (kind == Argument::Kind::kWrite && is_writable),
          "a program writes what it may only read");
}

void check_variant(const Manifest& manifest, const Entry& entry, const Variant& variant) {
  const Instance& pattern = variant.executable.pattern;
  const std::vector<Argument>& arguments = pattern.executable.main.arguments;
  require(pattern.executable.constants.empty() && arguments.size() == variant.bindings.size() &&
              variant.results.size() == entry.outputs.size() &&
              variant.example.size() == entry.dimensions.size() + entry.reads.size(),
          "a program does not fit the model");
  for (size_t index = 0; index < arguments.size(); ++index) {
    check_binding(manifest, entry, variant.bindings[index], arguments[index].kind);
  }
  for (const int64_t result : variant.results)
    require(result == -1 || is_index(result, pattern.results.size()), "an output is missing");
  require(variant.stage == std::ssize(entry.reads) ||
              (is_index(variant.bound, pattern.results.size()) && pattern.results[variant.bound].sizes.size() == 2),
          "a stage has no bound for the size that it gives");
  const std::optional<Instance> instance = entry.instantiate(variant, variant.example);
  require(instance.has_value(), "a program refuses its own example");
  isa::decode(instance->executable.main.words);
}

// Each stage has a program, and each output is given by all the programs of one stage.
void check_stages(const Entry& entry) {
  require(std::ssize(entry.reads) <= kMaxReads, "an entry has too many stages");
  for (const Dimension& read : entry.reads) {
    require(is_size(read.least) && is_size(read.most) && read.least <= read.most, "a size has an impossible range");
  }
  std::vector<const Variant*> firsts(entry.reads.size() + 1);
  for (const Variant& variant : entry.variants) {
    require(is_index(variant.stage, firsts.size()), "a program is in no stage");
    if (firsts[variant.stage] == nullptr) firsts[variant.stage] = &variant;
    const auto agree = [](int64_t a, int64_t b) { return (a < 0) == (b < 0); };
    require(std::ranges::equal(variant.results, firsts[variant.stage]->results, agree), "an output is missing");
    for (const auto [kind, index] : variant.bindings) {
      require(kind != kOutput || variant.results[index] >= 0, "a stage uses another's output");
    }
  }
  require(std::ranges::count(firsts, nullptr) == 0, "a stage has no program");
  for (size_t output = 0; output < entry.outputs.size(); ++output) {
    const auto gives = [&](const Variant* variant) { return variant->results[output] >= 0; };
    require(std::ranges::count_if(firsts, gives) == 1, "an output is missing");
  }
}

}  // namespace

std::optional<int64_t> tensor_bytes(DType dtype, DimsView sizes) {
  if (std::ssize(sizes) > isa::kMaxRank || !std::ranges::all_of(sizes, is_size)) return std::nullopt;
  int64_t count = 1;
  for (const int64_t size : sizes) {
    if (size > isa::kMaxElements / count) return std::nullopt;
    count *= std::max<int64_t>(size, 1);
  }
  return element_count(sizes) * size_bytes(dtype);
}

void Manifest::verify(int64_t data_bytes) const {
  for (const Blob& weight : weights) check_blob(weight, data_bytes);
  for (const Blob& state : states) {
    if (state.offset_bytes != Blob::kZeros || !is_size(state.size_bytes)) check_blob(state, data_bytes);
  }
  for (const DerivedWeight& weight : derived) check_derived(*this, weight);
  require(!entries.empty(), "the model has no entry");
  std::set<std::string_view> names;
  for (const Entry& entry : entries) {
    require(!entry.name.empty() && entry.name.find('\0') == std::string::npos && names.insert(entry.name).second,
            "an entry's name is empty, has a null character, or is that of another");
    require(!entry.variants.empty(), "an entry has no program");
    check_signature(entry);
    for (const Variant& variant : entry.variants) check_variant(*this, entry, variant);
    check_stages(entry);
  }
}

std::optional<Instance> Entry::instantiate(const Variant& variant, DimsView values) const {
  std::optional<Instance> instance = variant.executable.instantiate(values);
  if (!instance) return std::nullopt;
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (variant.results[index] < 0) continue;
    const ResultLayout& result = instance->results[variant.results[index]];
    require(result.dtype == outputs[index].dtype && tensor_bytes(result.dtype, result.sizes) &&
                fits(outputs[index].sizes, result.sizes),
            "a program's result does not fit its output");
  }
  return instance;
}

}  // namespace npu
