#include "driver/cli/command_line.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "driver/cli/flag_values.h"
#include "driver/resolve_target.h"
#include "runtime/version.h"

namespace onnxc {
namespace {

using Words = std::vector<std::string>;

constexpr int kMostThreads = 1024;
constexpr const char* kDeviceHelp = "local (the default), or exec:COMMAND to start a runner";

constexpr const char* kOverview = R"(Other commands, each with its own --help:
  onnxc run OUT.tar --input FILE.npy --output-dir DIR
  onnxc bench OUT.tar
  onnxc targets

Examples:
  onnxc resnet18.onnx --tune
  onnxc model.onnx --dim batch=1 --target aarch64:cortex-a72 -o pi4.tar)";

/// Parses `words` into the variables of the app's options, and returns the command that `make`
/// builds from those.
template <typename Make>
Command parse(CLI::App& app, const Words& words, const Make& make) {
  try {
    app.parse(Words(words.rbegin(), words.rend()));
  } catch (const CLI::CallForHelp&) {
    return PrintCommand{app.help()};
  } catch (const CLI::CallForVersion&) {
    return PrintCommand{fmt::format("onnxc {}\n", runtime::kVersion)};
  } catch (const CLI::ParseError& error) {
    throw UserError("{}; see `{} --help`", error.what(), app.get_name());
  }
  return make();
}

/// A flag that may be repeated, with one value each time.
CLI::Option* add_repeated(CLI::App& app, const std::string& name, Words& values,
                          const std::string& type, const std::string& help) {
  return app.add_option(name, values, help)->type_name(type)->allow_extra_args(false);
}

CLI::Option* add_threads(CLI::App& app, int& threads, const std::string& help) {
  return app.add_option("--threads", threads, help)
      ->type_name("N")
      ->check(CLI::Range(1, kMostThreads).description(""));
}

/// The user's own command, with --tune and the default time.
std::string tuning_command(const Words& words) {
  Words kept{"onnxc"};
  for (size_t i = 0; i < words.size(); ++i) {
    if (words[i] != "--tune" && !words[i].starts_with("--tune-time")) kept.push_back(words[i]);
    if (words[i] == "--tune-time") ++i;
  }
  return to_shell_line(kept) + " --tune";
}

Command parse_compile(const Words& words, const std::filesystem::path& local_runner) {
  CompileOptions options{.local_device = parse_device_address("local", local_runner)};
  std::string model, output, tune_time = "60s", device, log, dump, precision;
  Words dimensions, shapes;
  int threads = 0;

  CLI::App app("Compiles an ONNX model into one fast, self-contained file.", "onnxc");
  app.footer(kOverview);
  app.set_version_flag("--version", "");
  app.add_option("model", model, "The ONNX file")->required()->type_name("MODEL.onnx");
  app.add_option("-o,--output", output, "The artifact; by default MODEL.tar in this folder")
      ->type_name("OUT.tar");
  app.add_option("--target", options.target, "host (the default), KIND[:MODEL] or a JSON file")
      ->type_name("T");
  add_repeated(app, "--dim", dimensions, "NAME=N", "Binds a symbolic dimension");
  add_repeated(app, "--shape", shapes, "INPUT=1x3x224x224", "Sets an input's shape");
  add_repeated(app, "--outputs", options.import.outputs, "NAME,...",
               "Cuts the graph at these values")
      ->delimiter(',');
  CLI::Option* tune =
      app.add_flag("--tune", options.tune, "Finds the fastest configs on the device first");
  app.add_option("--tune-time", tune_time, "How long to tune at most; by default 60s")
      ->type_name("TIME")
      ->needs(tune);
  add_threads(app, threads, "The threads to tune and select configs for");
  app.add_option("--device", device, kDeviceHelp)->type_name("D");
  app.add_option("--log", log, "The tuning log; by default onnxc-tuning/KIND.jsonl")
      ->type_name("FILE");
  app.add_flag("--strict", options.strict, "Fails if a task has no measured config");
  app.add_option("--precision", precision, "The precision of arithmetic")
      ->type_name("")
      ->check(CLI::IsMember({"fp32"}));
  app.add_option("--dump", dump, "Writes every stage of the compiler there")->type_name("DIR");

  return parse(app, words, [&] {
    options.model = model;
    options.import.dimensions = parse_dimensions(dimensions);
    options.import.shapes = parse_shapes(shapes);
    options.tune_seconds = parse_duration("--tune-time", tune_time);
    if (threads > 0) options.threads = threads;
    if (app.count("--device") > 0) options.device = parse_device_address(device, local_runner);
    if (!log.empty()) options.log = log;
    if (!dump.empty()) options.dump_folder = dump;
    options.tuning_command = tuning_command(words);
    if (options.target != "host" && !std::filesystem::exists(options.target))
      named_target(options.target);  // Refuses a name that is none.
    return CompileCommand{options,
                          output.empty() ? options.model.stem().string() + ".tar" : output};
  });
}

/// The flags that `run` and `bench` share.
struct ArtifactFlags {
  explicit ArtifactFlags(CLI::App& app) {
    app.add_option("artifact", artifact, "What onnxc compiled")->required()->type_name("OUT.tar");
    add_threads(app, threads, "By default one for each big core");
    app.add_option("--device", device, kDeviceHelp)->type_name("D");
  }
  ArtifactOnDevice value(const std::filesystem::path& local_runner) const {
    return {artifact, parse_device_address(device, local_runner), threads};
  }

  std::string artifact;
  std::string device = "local";
  int threads = 0;
};

Command parse_run(const Words& words, const std::filesystem::path& local_runner) {
  CLI::App app("Runs an artifact once, and writes output_0.npy, output_1.npy and so on.",
               "onnxc run");
  ArtifactFlags model(app);
  Words inputs;
  std::string folder;
  app.add_option("--input", inputs, "Files without a name bind in the model's order")
      ->type_name("[NAME=]FILE.npy");
  app.add_option("--output-dir", folder, "Where the outputs go")->required()->type_name("DIR");
  return parse(app, words, [&] { return RunCommand{model.value(local_runner), inputs, folder}; });
}

Command parse_bench(const Words& words, const std::filesystem::path& local_runner) {
  CLI::App app("Times an artifact, from inputs in host memory to outputs in host memory.",
               "onnxc bench");
  ArtifactFlags model(app);
  std::string seconds = "3";
  bool json = false;
  app.add_option("--seconds", seconds, "How long to run; by default 3")->type_name("S");
  app.add_flag("--json", json, "Prints one JSON object");
  return parse(app, words, [&] {
    return BenchCommand{model.value(local_runner), parse_duration("--seconds", seconds), json};
  });
}

Command parse_targets(const Words& words) {
  CLI::App app("Lists the targets.", "onnxc targets");
  TargetsCommand command;
  app.add_flag("--json", command.json, "Prints each in the form of a target file");
  return parse(app, words, [&] { return command; });
}

}  // namespace

Command parse_command_line(const Words& words, const std::filesystem::path& local_runner) {
  if (words.empty()) return parse_compile(words, local_runner);
  const Words rest(words.begin() + 1, words.end());
  if (words[0] == "run") return parse_run(rest, local_runner);
  if (words[0] == "bench") return parse_bench(rest, local_runner);
  if (words[0] == "targets") return parse_targets(rest);
  // Reserved, so that adding these commands will change the meaning of no script.
  for (const char* reserved : {"profile", "verify", "inspect", "deploy", "doctor", "log"})
    if (words[0] == reserved)
      throw UserError("this version has no command `{}`; see `onnxc --help`", reserved);
  return parse_compile(words, local_runner);
}

}  // namespace onnxc
