// What a .npu file says about its model, whichever format it came in. This folder depends on isa/ and program/ alone.
//
// Format 2 stores the small records here by their `fields`, so those are fixed once it is released.
#pragma once

#include "device_model/program/guarded_executable.h"

namespace npu {

// A size that the inputs or the data choose. These are the facts of an entry's executables.
struct Dimension {
  std::string name;
  int64_t least = 1;
  int64_t most = 1;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("name", self.name);
    visit("least", self.least);
    visit("most", self.most);
  }
};

// `scale * dimension + offset`, or `offset` alone if there is no dimension.
struct Extent {
  int64_t dimension = -1;
  int64_t scale = 0;
  int64_t offset = 0;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("dimension", self.dimension);
    visit("scale", self.scale);
    visit("offset", self.offset);
  }
};

// Like every tensor of a model, it is row-major with no gaps.
struct ModelInput {
  std::string name;
  DType dtype = DType::kF32;
  std::vector<Extent> sizes;
  bool is_written = false;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("name", self.name);
    visit("dtype", self.dtype);
    visit("sizes", self.sizes);
    visit("is_written", self.is_written);
  }
};

struct ModelOutput {
  std::string name;
  DType dtype = DType::kF32;
  Dims sizes;  // -1 where the inputs decide. A result may lack such an axis, as `squeeze()` does at a size of 1.

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("name", self.name);
    visit("dtype", self.dtype);
    visit("sizes", self.sizes);
  }
};

// A weight, or the first value of a state. Several may have the same place in the data.
struct Blob {
  static constexpr int64_t kZeros = -1;

  std::string name;
  int64_t offset_bytes = 0;  // In the file's data. A state may be kZeros instead.
  int64_t size_bytes = 0;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("name", self.name);
    visit("offset_bytes", self.offset_bytes);
    visit("size_bytes", self.size_bytes);
  }
};

// A weight that is computed from stored ones when the model is loaded, so that one with two uses is stored once.
struct DerivedWeight {
  std::string name;
  Program program;  // Its arguments are `sources`, and then the buffer that it fills. Its sizes are not formulas.
  Dims sources;     // Among the manifest's weights.

  int64_t size_bytes() const { return program.arguments.back().size_bytes; }

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("name", self.name);
    visit("program", self.program);
    visit("sources", self.sources);
  }
};

// What an argument of an executable is.
struct Binding {
  enum class Kind : uint8_t { kUnused, kInput, kOutput, kWeight, kState, kScratch, kDerived, kCarried };

  Kind kind = Kind::kUnused;
  // Among the entry's inputs or outputs, or the manifest's weights, states or derived weights. A carried tensor is
  // written by one stage of a run, for later ones. Number n is the size that is read after stage n, as one i64.
  int64_t index = 0;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("kind", self.kind);
    visit("index", self.index);
  }
};
template <>
inline constexpr std::array kNames<Binding::Kind>{"unused", "input",   "output",  "weight",
                                                  "state",  "scratch", "derived", "carried"};

// The program for some of the sizes that the dimensions allow. It has no derived constants: those are weights here.
struct Variant {
  GuardedExecutable executable;
  std::vector<Binding> bindings;
  Dims results;  // For each output, which of the executable's results it is, or -1 if another stage gives it.
  Dims example;  // Facts that its guards admit.
  int64_t stage = 0;
  int64_t bound =
      -1;  // In all but the last stage, a result of the shape [0, n], where the size read next is at most n.

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("executable", self.executable);
    visit("bindings", self.bindings);
    visit("results", self.results);
    visit("example", self.example);
    visit("stage", self.stage);
    visit("bound", self.bound);
  }
};

// The name of a model's entry when its author gave none.
inline constexpr const char* kDefaultEntryName = "forward";

// One function of a model, such as "encode" or "decode".
struct Entry {
  std::string name = kDefaultEntryName;
  std::string front_end;  // JSON, which only the front end reads: how its callers nest the inputs and outputs.
  std::vector<Dimension> dimensions;
  // What the program asserts of its dimensions, for people: "x.shape[0] % 4 == 0". The variants' guards enforce it, and
  // these are quoted when none of them admits the inputs.
  std::vector<std::string> conditions;
  std::vector<ModelInput> inputs;
  std::vector<ModelOutput> outputs;
  std::vector<Variant> variants;  // Of each stage, the first whose guards hold is the one that runs.
  // The sizes that depend on the data. A run has one stage more than these, and the host reads one after each stage but
  // the last. As facts they follow the dimensions, and are 0 until they are read.
  std::vector<Dimension> reads;

  // Nothing if its guards refuse the dimensions. Throws Fault if the program does not fit the outputs.
  std::optional<Instance> instantiate(const Variant& variant, DimsView values) const;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("name", self.name);
    visit("front_end", self.front_end);
    visit("dimensions", self.dimensions);
    visit("conditions", self.conditions);
    visit("inputs", self.inputs);
    visit("outputs", self.outputs);
    visit("variants", self.variants);
    visit("reads", self.reads);
  }
};

// The entries share the weights, stored and derived, and the states.
struct Manifest {
  std::string target;
  std::string producer;
  std::vector<Blob> weights;
  std::vector<Blob> states;
  std::vector<Entry> entries;  // At least one. Their names differ, and none is empty.
  std::vector<DerivedWeight> derived;

  // Throws Fault unless its parts fit each other and `data_bytes` of data, and each variant is a valid program at its
  // example.
  void verify(int64_t data_bytes) const;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("target", self.target);
    visit("producer", self.producer);
    visit("weights", self.weights);
    visit("states", self.states);
    visit("entries", self.entries);
    visit("derived", self.derived);
  }
};

inline constexpr int64_t kMaxReads = 256;
inline constexpr int64_t kMaxCarried = 1 << 16;

// Every blob starts at a multiple of this.
inline constexpr int64_t kBlobAlignmentBytes = 64;

// Of a row-major tensor. Nothing if a size is negative, or there are too many axes or elements for the device.
std::optional<int64_t> tensor_bytes(DType dtype, DimsView sizes);

}  // namespace npu
