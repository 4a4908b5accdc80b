#include "driver/reports/profile_formats.h"

#include <fmt/format.h>

#include "driver/reports/layer_json.h"
#include "driver/reports/table.h"
#include "support/files.h"

namespace onnxc {
namespace {

constexpr const char* kPageHtml =
#include "profile_page_html.inc"
    ;
constexpr const char* kPageCss =
#include "profile_page_css.inc"
    ;
constexpr const char* kPageScript =
#include "profile_page_js.inc"
    ;

OutputJson number_or_null(std::optional<double> number) {
  return number ? OutputJson(*number) : OutputJson();
}

OutputJson timed_layer_json(const Profile& profile, const TimedLayer& timed) {
  OutputJson json = layer_json(timed.layer);
  json["ms"] = timed.ms;
  json["share"] = profile.share_of(timed);
  json["gflops"] = timed.gflops();
  for (size_t i = 0; i < timed.launch_ms.size(); ++i)
    json["launches"].push_back({{"kernel", timed.layer.kernels[i]}, {"ms", timed.launch_ms[i]}});
  return json;
}

OutputJson profile_object(const Profile& profile) {
  OutputJson layers = OutputJson::array();
  for (const TimedLayer& timed : profile.layers) layers.push_back(timed_layer_json(profile, timed));
  return {{"artifact", profile.artifact},
          {"target", profile.target},
          {"device", profile.processor.name},
          {"dimensions", dimensions_json(profile.dimensions)},
          {"threads", profile.is_gpu ? OutputJson() : OutputJson(profile.threads)},
          {"timing", profile.timing()},
          {"clock", profile.has_device_clock ? "device" : "wall"},
          {"runs", profile.runs},
          {"run_ms", profile.run_ms},
          {"layers_ms", profile.layers_ms},
          {"nominal_gflops", number_or_null(profile.peak_gflops)},
          {"nominal_gigabytes_per_second", number_or_null(profile.peak_gigabytes_per_second)},
          {"layers", layers}};
}

OutputJson curve_json(const TuningCurve& curve) {
  OutputJson trials = OutputJson::array();
  for (const auto& [config, ms] : curve.trials)
    trials.push_back(
        {{"config", {{"template", config.template_name}, {"knobs", flat_knobs(config)}}},
         {"ms", number_or_null(ms)}});
  return {{"layer", curve.layer}, {"timing", to_string(curve.timing)}, {"trials", trials}};
}

OutputJson trace_span(const std::string& name, int track, double start_ms, double ms) {
  return {{"name", name},         {"ph", "X"},      {"pid", 1}, {"tid", track},
          {"ts", start_ms * 1e3}, {"dur", ms * 1e3}};
}

/// Returns a trace event that names a track. `kind` is "process_name" or "thread_name".
OutputJson trace_title(const char* kind, int track, const std::string& title) {
  return {{"name", kind}, {"ph", "M"}, {"pid", 1}, {"tid", track}, {"args", {{"name", title}}}};
}

}  // namespace

std::string profile_table(const Profile& profile) {
  using enum Table::Align;
  Table table({{"#", Right},
               {profile.processor.is_simulated ? "simulated ms" : "ms", Right},
               {"share", Right},
               {"GFLOPS", Right},
               {"bytes", Right},
               {"layer"},
               {"nodes"},
               {"origin"},
               {"config"}});
  uint64_t flops = 0;
  for (size_t number = 0; const TimedLayer& timed : profile.layers) {
    const Layer& layer = timed.layer;
    flops += layer.flops;
    table.add_row({std::to_string(number++), fmt::format("{:.4f}", timed.ms),
                   fmt::format("{:.1f}%", 100 * profile.share_of(timed)),
                   fmt::format("{:.1f}", timed.gflops()), spell_bytes(layer.info.bytes),
                   describe(layer), summarize_nodes(layer), runtime::name_of(layer.origin),
                   to_string(layer.config)});
    for (size_t i = 0; layer.kernels.size() > 1 && i < layer.kernels.size(); ++i)
      table.add_row(
          {"", fmt::format("{:.4f}", timed.launch_ms[i]), "", "", "", "  " + layer.kernels[i]});
  }
  const std::string dimensions = describe(profile.dimensions);
  const std::string heading = fmt::format(
      "{}{}: {} on {}{}; {} medians of {}", profile.artifact,
      dimensions.empty() ? "" : " (" + dimensions + ")", profile.target, profile.processor.name,
      profile.is_gpu ? "" : ", " + counted(profile.threads, "thread"), profile.timing(),
      counted(profile.runs, "run"));
  return fmt::format(
      "{}\n{}{}: {:.4g} ms{} for {:.4g} GFLOP; a whole run, from host memory to host memory: "
      "{:.4g} ms\n",
      printable(heading), table.text(), counted(profile.layers.size(), "layer"), profile.layers_ms,
      profile.processor.is_simulated ? " (simulated)" : "", static_cast<double>(flops) / 1e9,
      profile.run_ms);
}

std::string profile_json(const Profile& profile) {
  return to_json_text(profile_object(profile)) + "\n";
}

std::string profile_trace(const Profile& profile) {
  constexpr int kLayerTrack = 1;
  constexpr int kLaunchTrack = 2;
  OutputJson events =
      OutputJson::array({trace_title("process_name", 0,
                                     fmt::format("{} on {} ({} medians)", profile.artifact,
                                                 profile.processor.name, profile.timing())),
                         trace_title("thread_name", kLayerTrack, "layers"),
                         trace_title("thread_name", kLaunchTrack, "launches")});
  double now = 0;
  for (const TimedLayer& timed : profile.layers) {
    const Layer& layer = timed.layer;
    events.push_back(trace_span(layer.nodes.empty() ? layer.task : summarize_nodes(layer),
                                kLayerTrack, now, timed.ms));
    events.back()["cat"] = layer.task;
    events.back()["args"] = timed_layer_json(profile, timed);
    for (size_t i = 0; i < layer.kernels.size(); now += timed.launch_ms[i++])
      events.push_back(trace_span(layer.kernels[i], kLaunchTrack, now, timed.launch_ms[i]));
  }
  return to_json_text({{"displayTimeUnit", "ns"}, {"traceEvents", events}}) + "\n";
}

std::string profile_page(const Profile& profile, const std::vector<TuningCurve>& curves) {
  OutputJson data = profile_object(profile);
  data["curves"] = OutputJson::array();
  for (const TuningCurve& curve : curves) data["curves"].push_back(curve_json(curve));
  // Every '<' is escaped, so that no name can end the script element that holds the data.
  std::string text;
  for (const char character : to_json_text(data))
    text += character == '<' ? "\\u003c" : std::string(1, character);
  return fmt::format(fmt::runtime(kPageHtml), fmt::arg("style", kPageCss), fmt::arg("data", text),
                     fmt::arg("script", kPageScript));
}

bool is_profile_report(const std::filesystem::path& path) {
  const std::string start = read_start(path, 1024);
  const auto holds = [&](std::string_view text) { return start.find(text) != std::string::npos; };
  return (start.starts_with("<!doctype html>") && holds("<title>onnxc profile</title>")) ||
         (start.starts_with(R"({"displayTimeUnit")") && holds(" medians)\""));
}

}  // namespace onnxc
