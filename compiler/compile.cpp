#include "compiler/compile.h"

#include <climits>
#include <map>
#include <utility>

#include "compiler/ir/errors.h"
#include "compiler/passes/passes.h"
#include "compiler/plan/identify.h"

namespace npu::compiler {
namespace {

void flatten_bodies(Schedule& schedule) {
  if (std::ranges::all_of(schedule.tasks, [](const Task& task) { return task.body.empty(); })) return;
  for (Task& task : std::exchange(schedule.tasks, {})) {
    if (task.body.empty()) {
      schedule.tasks.push_back(std::move(task));
      continue;
    }
    std::map<int64_t, Task*> last_writers;
    for (Task& inner : task.body) {
      for_each_access(inner, isa::Access::kWrite,
                      [&](const sized::Operand& out) { last_writers[out.buffer] = &inner; });
    }
    for (const int64_t buffer : task.computes) {
      const auto writer = last_writers.find(schedule.home_of(buffer).buffer);
      (writer != last_writers.end() ? *writer->second : task.body.back()).computes.push_back(buffer);
    }
    std::ranges::move(task.body, std::back_inserter(schedule.tasks));
  }
}

class Pipeline {
 public:
  // The origins of derived constants are sets of the `main` graph too.
  Pipeline(const Graph& main, const SourceMap& sources, const Options& options)
      : main_(main), sources_(sources), options_(options) {}

  bool is_enabled(const char* pass) const { return !options_.disabled_passes.contains(pass); }

  template <class Ir>
  void check(const char* stage, const Ir& ir) const {
    if (options_.dump) options_.dump(stage, text_of(ir));
    try {
      verify(ir);
    } catch (const InternalError& error) {
      fail<InternalError>("the NPU compiler has a fault: after ", stage, ", ", error.what());
    }
  }

  template <class Ir>
  void run(const char* name, void (*pass)(Ir&), Ir& ir) const {
    if (!is_enabled(name)) return;
    pass(ir);
    check(name, ir);
  }

  void clean(Graph& graph) const {
    run("simplify", simplify, graph);
    run("share_subexpressions", share_subexpressions, graph);
    run("remove_dead_code", remove_dead_code, graph);
  }

  // A pass that rewrites anything changes the count of nodes, so an equal count leaves nothing new to clean.
  void run_and_clean(const char* name, void (*pass)(Graph&), Graph& graph) const {
    const NodeId size = graph.size();
    run(name, pass, graph);
    if (graph.size() != size) clean(graph);
  }

  // `piece_counts` is as for bind_buffers.
  Compilation generate(Graph& graph, std::span<const size_t> piece_counts) const {
    auto [schedule, plan] = lay_out(graph);
    const Bindings bindings = bind_buffers(schedule, plan, piece_counts);
    Compilation compilation{.peak_live_bytes = plan.peak_live_bytes, .arena_bytes = plan.arena_bytes};
    if (!graph.values.empty())
      compilation.identities = identify(graph, schedule, plan, bindings, compilation.identity_sizes);
    assemble(std::move(schedule), bindings, compilation);
    for (const auto& [id, strides, overwrites, is_kept] : graph.outputs) {
      compilation.example.results.push_back(
          {graph[id].dtype, examples(graph[id].shape), examples(strides), overwrites});
      compilation.result_sizes.push_back(graph[id].shape);
      compilation.result_strides.push_back(strides);
    }
    return compilation;
  }

 private:
  std::string text_of(const Graph& graph) const { return dump(graph, sources_); }
  std::string text_of(const Schedule& schedule) const { return dump(schedule, main_.origin_sets, sources_); }

  // The result has no bodies left.
  std::pair<Schedule, MemoryPlan> lay_out(Graph& graph) const {
    run("assign_layouts", assign_layouts, graph);
    Schedule schedule = select_instructions(graph, [&](Graph body) { return compile_body(body); });
    if (!graph.values.empty()) note_what_tasks_compute(schedule);
    check("select_instructions", schedule);
    run("elide_copies", elide_copies, schedule);
    run("fuse_programs", fuse_programs, schedule);
    if (!schedule.overwrites.empty()) run("protect_inputs", protect_inputs, schedule);
    MemoryPlan plan = plan_memory(schedule, is_enabled("reuse_memory"));
    verify(schedule, plan);
    flatten_bodies(schedule);
    return {std::move(schedule), std::move(plan)};
  }

  Body compile_body(Graph& graph) const {
    const Options quiet{options_.disabled_passes};
    auto [schedule, plan] = Pipeline(main_, sources_, quiet).lay_out(graph);
    const Bindings bindings = bind_buffers(schedule, plan, {});
    for (Task& task : schedule.tasks) bind_operands(task, bindings);
    return {std::move(schedule.tasks), plan.arena_bytes};
  }

  void assemble(Schedule schedule, const Bindings& bindings, Compilation& compilation) const {
    Program& program = compilation.example.executable.main;
    program.arena_bytes = compilation.arena_bytes.example();
    for (const auto& [kind, size_bytes] : bindings.arguments) {
      program.arguments.push_back({kind, size_bytes.example()});
      compilation.argument_bytes.push_back(size_bytes);
    }
    for (Task& task : schedule.tasks) {
      bind_operands(task, bindings);
      if (const sized::Vector* copy = as_plain_copy(task.instruction)) {
        task.instruction = sized::Copy{copy->inputs[0], copy->outputs[0]};
      }
      encode(task.instruction, program.words, compilation.sized_words);
      program.origins.push_back(main_.origin_sets.sources(task.origins));
    }
  }

  const Graph& main_;
  const SourceMap& sources_;
  const Options& options_;
};

void add_kept_outputs(Graph& graph, std::span<const ValueId> keep) {
  for (const ValueId id : keep) {
    NPU_CHECK(id >= 0 && id < std::ssize(graph.values), "cannot keep value ", id, ": the program has ",
              graph.values.size(), " values");
    const NodeId node = graph.values[id].node;
    graph.outputs.push_back({.node = node, .strides = contiguous_strides(graph[node].shape), .is_kept = true});
  }
}

// By source, each once.
std::vector<Requirement> distinct(std::vector<Requirement> requirements) {
  std::ranges::stable_sort(requirements, {}, &Requirement::source);
  requirements.erase(std::unique(requirements.begin(), requirements.end()), requirements.end());
  return requirements;
}

}  // namespace

std::vector<std::string> optional_passes() {
  return {"simplify",      "share_subexpressions", "remove_dead_code",  "fuse_attention",
          "keep_bytes",    "use_integers",         "merge_projections", "use_winograd",
          "pack_weights",  "gather_from_panels",   "fold_constants",    "elide_copies",
          "fuse_programs", "reuse_memory",         "gather_codes",      "repeat_dequantizing",
          "skip_roundings"};
}

Compilation compile(Graph graph, SourceMap sources, const Options& options) {
  for (const std::string& pass : options.disabled_passes) {
    NPU_CHECK(std::ranges::count(optional_passes(), pass) > 0, "there is no optional pass named '", pass, "'");
  }
  add_kept_outputs(graph, options.keep);
  const Pipeline pipeline(graph, sources, options);
  pipeline.check("import", graph);
  const std::vector<ValueId> results = result_values(graph);
  std::vector<SourceOp> ops = graph.values.empty() ? std::vector<SourceOp>() : list_ops(graph);
  pipeline.clean(graph);
  pipeline.run_and_clean("fuse_attention", fuse_attention, graph);
  pipeline.run_and_clean("skip_roundings", skip_roundings, graph);
  pipeline.run_and_clean("gather_codes", gather_codes, graph);
  pipeline.run_and_clean("keep_bytes", keep_bytes, graph);
  pipeline.run_and_clean("use_integers", use_integers, graph);
  pipeline.run_and_clean("merge_projections", merge_projections, graph);
  pipeline.run_and_clean("use_winograd", use_winograd, graph);
  pipeline.run_and_clean("expand_composites", expand_composites, graph);
  pipeline.run_and_clean("pack_weights", pack_weights, graph);
  pipeline.run_and_clean("gather_from_panels", gather_from_panels, graph);
  pipeline.run("repeat_dequantizing", repeat_dequantizing, graph);

  std::vector<FoldedConstant> constants;
  if (pipeline.is_enabled("fold_constants")) constants = fold_constants(graph);
  if (!constants.empty()) {
    pipeline.check("fold_constants", graph);
    pipeline.run("remove_dead_code", remove_dead_code, graph);
  }
  if (graph.contains<op::Close>()) pipeline.run("outline_regions", outline_regions, graph);
  std::vector<size_t> piece_counts;
  piece_counts.reserve(constants.size());
  for (const FoldedConstant& constant : constants) piece_counts.push_back(constant.graph.outputs.size());
  Compilation compilation = pipeline.generate(graph, piece_counts);
  compilation.identities.ops = std::move(ops);

  Executable& executable = compilation.example.executable;
  const Options quiet{options.disabled_passes};
  for (FoldedConstant& constant : constants) {
    Compilation own =
        Pipeline(graph, sources, quiet).generate(constant.graph, std::array{constant.graph.outputs.size()});
    NPU_VERIFY(own.sized_words.empty(), "a derived constant has a size that is not fixed");
    executable.constants.push_back({std::move(own.example.executable.main), std::move(constant.sources)});
  }
  executable.main.requirements = distinct(std::move(graph.requirements));
  verify(executable, compilation.identities, sources.empty() ? INT_MAX : std::ssize(sources), results);
  executable.attach(std::make_shared<const SourceMap>(std::move(sources)));
  if (options.dump) options.dump("disassembly", disassemble(executable));
  return compilation;
}

}  // namespace npu::compiler
