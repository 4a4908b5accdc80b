#include "driver/cli/commands.h"
#include "driver/cli/flag_values.h"
#include "driver/cli/output.h"
#include "driver/cli/size_flags.h"
#include "driver/reports/profile.h"
#include "driver/reports/profile_formats.h"
#include "support/files.h"
#include "support/wrong_call.h"

namespace onnxc {
namespace {

/// Refuses to overwrite anything but an earlier report.
void check_report_path(const std::string& path) {
  if (holds_data(path) && !is_profile_report(path))
    throw UserError("the report would replace {}, which is no report of onnxc's; name another file",
                    path);
  for (const char* extension : {".tar", ".onnx", ".jsonl"})
    if (has_extension(path, extension))
      throw UserError("{} is no name for a report; end it in .html or .json", path);
  check_writable(path);
}

}  // namespace

void profile_command(const Invocation& invocation) {
  std::string artifact;
  std::string duration = "3";
  std::optional<std::string> page, trace, log;
  std::optional<int> threads;
  bool json = false;
  Flags flags(
      "onnxc profile", "Times each fused layer of an artifact within whole runs.",
      {"model.tar", "model.tar --device ssh://pi@board --html page.html --trace trace.json"});
  flags.add({"artifact", "OUT.tar", "What onnxc compiled", true}, artifact);
  flags.add({"--seconds", "S", "How long to run at most; by default 3"}, duration);
  flags.add_threads("By default one for each big core", threads);
  TimedInputFlags inputs(flags);
  DeviceFlags devices(flags, invocation);
  flags.add_switch("--json", "Prints one JSON object", json);
  flags.add({"--html", "FILE", "Writes a page with a timeline, a roofline and tuning curves"},
            page);
  flags.add({"--trace", "FILE", "Writes a trace for Perfetto or chrome://tracing"}, trace);
  flags.add({"--log", "FILE", "The log for the tuning curves; by default onnxc-tuning/KIND.jsonl"},
            log);
  if (!flags.parse(invocation.words)) return;
  const double seconds = parse_duration("--seconds", duration);
  for (const std::optional<std::string>& path : {page, trace})
    if (path) check_report_path(*path);
  if (page && trace && is_same_file(*page, *trace))
    throw WrongCall("--html and --trace both name {}; give each its own file", *page);
  if (std::error_code ignored; log && !std::filesystem::exists(*log, ignored))
    throw UserError("there is no log at {}", *log);

  Device device(devices.only());
  LoadedModel model(device, artifact, threads.value_or(0));
  inputs.apply_to(model, invocation.console);
  const Profile profile = measure_profile(model, artifact, seconds);
  if (trace) write_file(*trace, profile_trace(profile));
  if (page) {
    const std::string kind = profile.target.substr(0, profile.target.find(':'));
    const TuningLog records(log.value_or(default_log_path(kind)), invocation.console);
    write_file(*page, profile_page(profile, tuning_curves(profile, records)));
  }
  print_text("{}", json ? profile_json(profile) : profile_table(profile));
}

}  // namespace onnxc
