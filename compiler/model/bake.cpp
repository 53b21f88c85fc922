#include "compiler/model/bake.h"

#include "compiler/model/package_weights.h"
#include "compiler/model/stages.h"

namespace npu::model {
namespace {

using Kind = Binding::Kind;

// The statements that are the executables' arguments, in order.
std::vector<Ref> arguments_of(const Module& module) {
  std::vector<Ref> arguments;
  for (int index = 0; index < std::ssize(module.statements()); ++index) {
    if (!std::holds_alternative<Call>(module.statements()[index].what)) arguments.push_back({index});
  }
  return arguments;
}

std::vector<ModelInput> declared_inputs(const Module& module) {
  std::vector<ModelInput> inputs;
  std::vector<bool> is_given(module.variables().size());
  for (const Ref argument : arguments_of(module)) {
    const auto* input = std::get_if<Input>(&module.statements()[argument.statement].what);
    if (input == nullptr) continue;
    NPU_CHECK(!input->strides && input->kind == Input::Kind::kVariable, "the input ", input->name,
              " is not a plain row-major tensor");
    inputs.push_back(
        {input->name, input->dtype, {}, std::ranges::count(module.outputs(), argument, &Output::place) > 0});
    for (const Operand& size : input->sizes) {
      NPU_CHECK(size.as<int64_t>() || size.as<Extent>(), "a size of the input ", input->name,
                " is not a multiple of one variable plus an integer");
      const Extent extent = size.as<Extent>() != nullptr ? *size.as<Extent>() : Extent{-1, 0, *size.as<int64_t>()};
      if (extent.dimension >= 0) is_given[extent.dimension] = true;
      inputs.back().sizes.push_back(extent);
    }
  }
  for (size_t index = 0; index < is_given.size(); ++index) {
    NPU_CHECK(is_given[index] != module.variables()[index].is_read, module.variables()[index].range.name,
              " is not the size of any input");
  }
  return inputs;
}

// A size is declared if it is the same in every variant, and depends on no variable.
ModelOutput declared_output(const std::string& name, size_t result, const std::vector<Compiled>& variants) {
  ModelOutput output{name, variants[0].executable.pattern.results[result].dtype};
  std::vector<Dims> shapes;
  for (const Compiled& variant : variants) {
    Dims& sizes = shapes.emplace_back();
    for (const int64_t index : variant.executable.pattern.results[result].sizes) {
      const Formula& formula = variant.executable.formulas[index];
      sizes.push_back(formula.op == Formula::Op::kConstant ? formula.a : -1);
    }
  }
  output.sizes = std::ranges::max(shapes, {}, &Dims::size);
  for (const Dims& sizes : shapes) {
    // A squeeze takes away the axes that are 1 in this variant. Which those are cannot be told from here.
    if (sizes.size() < output.sizes.size()) continue;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      if (sizes[axis] != output.sizes[axis]) output.sizes[axis] = -1;
    }
  }
  return output;
}

// The compiler gives no bytes to an argument that only derived constants read.
bool reads(const Compiled& variant, size_t argument) {
  const Formula& size =
      variant.executable.formulas[variant.executable.pattern.executable.main.arguments[argument].size_bytes];
  return size.op != Formula::Op::kConstant || size.a != 0;
}

void note_uses(const Module& module, const Compiled& variant, PackageWeights& weights) {
  const std::vector<Ref> arguments = arguments_of(module);
  for (size_t index = 0; index < arguments.size(); ++index) {
    const Stored* stored = module.stored_at(arguments[index]);
    if (stored != nullptr && reads(variant, index)) weights.note_read(stored);
  }
  const std::vector<ConstantKey> keys = constant_keys(module, variant.executable);
  for (size_t index = 0; index < keys.size(); ++index) {
    weights.note_derived(keys[index], variant.executable.pattern.executable.constants[index].program);
  }
}

Variant bound(const Stage& stage, size_t output_count, Compiled compiled, PackageWeights& weights) {
  const Module& module = stage.module;
  Variant variant{.results = Dims(output_count, -1)};
  std::map<Ref, Binding> places;
  int64_t inputs = 0;
  for (const Ref argument : arguments_of(module)) {
    const Stored* stored = module.stored_at(argument);
    const bool is_needed = stored != nullptr && (stored->is_state || reads(compiled, variant.bindings.size()));
    places[argument] = stored == nullptr ? stage.inputs[inputs++] : is_needed ? weights.bind(stored) : Binding();
    variant.bindings.push_back(places[argument]);
  }
  for (int64_t index = 0; index < std::ssize(module.outputs()); ++index) {
    const std::optional<Ref> place = module.outputs()[index].place;
    const Binding binding = place ? places.at(*place) : stage.outputs[index];
    variant.bindings.push_back(binding);
    if (binding.kind == Kind::kOutput) variant.results[binding.index] = index;
    if (!place && binding.kind == Kind::kUnused) variant.bound = index;
  }
  Executable& executable = compiled.executable.pattern.executable;
  variant.bindings.resize(executable.argument_count(), {Kind::kScratch});
  for (const ConstantKey& key : constant_keys(module, compiled.executable))
    variant.bindings.push_back(weights.bind(key));
  executable.constants.clear();
  variant.executable = std::move(compiled.executable);
  variant.example = std::move(compiled.point);
  return variant;
}

struct CompiledStage {
  Stage stage;
  std::vector<Compiled> variants;
};

// Also gives the entry its signature.
std::vector<CompiledStage> compile_entry(const Module& module, Entry& entry, std::set<ConstantKey>& constants) {
  for (const Variable& variable : module.variables()) {
    NPU_CHECK(variable.is_read || entry.reads.empty(), variable.range.name, " comes after a size that is read");
    (variable.is_read ? entry.reads : entry.dimensions).push_back(variable.range);
  }
  entry.inputs = declared_inputs(module);
  entry.outputs.resize(std::ranges::count(module.outputs(), std::optional<Ref>(), &Output::place));
  std::vector<CompiledStage> stages;
  for (Stage& stage : split_into_stages(module)) {
    auto [variants, conditions] = compile_all(stage.module, constants);
    for (std::string& condition : conditions) {
      if (std::ranges::count(entry.conditions, condition) == 0) entry.conditions.push_back(std::move(condition));
    }
    for (size_t index = 0; index < stage.outputs.size(); ++index) {
      const auto [kind, place] = stage.outputs[index];
      if (kind == Kind::kOutput)
        entry.outputs[place] = declared_output(stage.module.outputs()[index].name, index, variants);
    }
    stages.push_back({std::move(stage), std::move(variants)});
  }
  return stages;
}

}  // namespace

void bake(const std::vector<NamedModule>& entries, const std::string& path, const Derive& derive,
          const BakeOptions& options) {
  NPU_CHECK(!entries.empty(), "a package needs an entry");
  ModelWriter writer(path);
  Manifest manifest{.target = "default", .producer = options.producer};
  PackageWeights weights(manifest, writer, derive);
  std::set<ConstantKey> constants;
  std::vector<std::vector<CompiledStage>> compiled;
  for (const auto& [name, module, front_end] : entries) {
    NPU_CHECK(!name.empty() && std::ranges::count(entries, name, &NamedModule::name) == 1,
              "each entry needs a name of its own, but one has '", name, "'");
    Entry& entry = manifest.entries.emplace_back(Entry{name, front_end});
    compiled.push_back(compile_entry(*module, entry, constants));
    for (const auto& [stage, variants] : compiled.back()) {
      for (const Compiled& variant : variants) note_uses(stage.module, variant, weights);
    }
  }
  weights.choose_forms();
  for (size_t index = 0; index < entries.size(); ++index) {
    Entry& entry = manifest.entries[index];
    for (int64_t number = 0; number < std::ssize(compiled[index]); ++number) {
      auto& [stage, variants] = compiled[index][number];
      for (Compiled& variant : variants) {
        entry.variants.emplace_back(bound(stage, entry.outputs.size(), std::move(variant), weights)).stage = number;
      }
    }
  }
  writer.finish(manifest, options.source_map);
}

}  // namespace npu::model
