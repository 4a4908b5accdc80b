#include "backends/templates.h"
#include "driver/cli/commands.h"
#include "driver/cli/flag_values.h"
#include "driver/cli/output.h"
#include "driver/pipeline.h"
#include "driver/reports/table.h"
#include "driver/tuning/resolve_target.h"
#include "tuner/record_json.h"

namespace onnxc {
namespace {

void print_candidates(const std::vector<Workload>& workloads) {
  print_text("{:>12}  {:<32}  {}\n", "estimated ms", "task", "config");
  for (const Workload& workload : workloads)
    for (const Candidate& candidate : workload.candidates)
      print_text("{:>12.4f}  {:<32}  {}\n", candidate.estimated_seconds * 1e3,
                 printable(describe(*workload.task)), to_string(candidate.config));
}

/// The fields are named as in a tuning log, so that a script can join the two.
OutputJson candidate_json(const Candidate& candidate, const Task& task, const Target& target) {
  const KernelTemplate& family = *find_template(target, candidate.config.template_name);
  OutputJson launches = OutputJson::array();
  for (const CostTerms& terms : family.cost_terms(task, target, candidate.config)) {
    OutputJson& launch = launches.emplace_back();
    for (const auto& [name, seconds] : terms) launch[std::string(name)] = seconds;
  }
  OutputJson json = config_fields(candidate.config, template_versions(candidate.config, target));
  json.update({{"seconds", candidate.estimated_seconds}, {"launches", launches}});
  return json;
}

OutputJson candidates_json(const std::vector<Workload>& workloads, const Target& target) {
  OutputJson tasks = OutputJson::array();
  for (const Workload& workload : workloads) {
    const Task& task = *workload.task;
    OutputJson& entry = tasks.emplace_back(OutputJson{{"task", task.name},
                                                      {"shape", task.result().type.shape},
                                                      {"layers", workload.positions},
                                                      {"key", task.key()}});
    entry.update(signature_fields(signature_of(task)));
    for (const Candidate& candidate : workload.candidates)
      entry["candidates"].push_back(candidate_json(candidate, task, target));
  }
  return {{"target", target.name()},
          {"templates", template_names(target)},
          {"tasks", std::move(tasks)}};
}

}  // namespace

void candidates_command(const Invocation& invocation) {
  CompileOptions options{.local_device = parse_device_address("local", invocation.local_runner)};
  std::string model;
  std::optional<std::string> precision;
  Words dimensions, shapes;
  bool json = false;
  Flags flags(
      "onnxc candidates",
      "Lists the configs that --tune may try for each task, with their estimated times.",
      {"model.onnx --target jetson-nano", "model.onnx --target h100 --precision fp16 --json"});
  flags.add({"model", "MODEL.onnx", "The ONNX file", true}, model);
  flags.add({"--target", "T", "As for compiling"}, options.target);
  flags.add_repeated({"--dim", "NAME=N", "Binds a symbolic dimension"}, dimensions);
  flags.add_repeated({"--shape", "INPUT=1x3x224x224", "Sets an input's shape"}, shapes);
  flags.add({"--precision", "fp32|fp16", "As for compiling"}, precision);
  flags.add_switch("--json", "Prints one JSON object, with the terms of a GPU's estimates", json);
  if (!flags.parse(invocation.words)) return;
  if (precision) options.precision.precision = parse_precision(*precision);
  const ImportOptions import{parse_dimensions(dimensions), parse_shapes(shapes)};

  const Target target = resolve_target(options, invocation.console).target;
  StepLog steps;
  const TaskGraph program = optimize(import_onnx(model, import), target, steps, options.precision);
  const std::vector<Workload> workloads = find_workloads(program, target, target.cores);
  if (json) return print_json(candidates_json(workloads, target));
  print_candidates(workloads);
}

}  // namespace onnxc
