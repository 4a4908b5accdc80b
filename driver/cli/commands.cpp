#include "driver/cli/commands.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

#include "backends/presets.h"
#include "driver/cli/input_files.h"
#include "driver/files.h"
#include "driver/loaded_model.h"
#include "driver/npy.h"
#include "ir/printer.h"

namespace onnxc {
namespace {

double megabytes(uint64_t bytes) { return static_cast<double>(bytes) / 1e6; }

bool is_tar_archive(const std::filesystem::path& path) {
  constexpr int kOffsetOfMagic = 257;
  std::string magic(5, '\0');
  std::ifstream(path, std::ios::binary).seekg(kOffsetOfMagic).read(magic.data(), std::ssize(magic));
  return magic == "ustar";
}

/// Models, their weights and logs are not to be lost to a slip of -o.
void check_replaceable(const CompileCommand& command) {
  namespace fs = std::filesystem;
  const fs::path& output = command.output;
  std::error_code ignored;
  const auto is_output = [&](const fs::path& path) {
    return fs::weakly_canonical(fs::absolute(path), ignored) ==
           fs::weakly_canonical(fs::absolute(output), ignored);
  };
  const bool is_read =
      is_output(command.options.model) || (command.options.log && is_output(*command.options.log));
  const bool holds_data =
      fs::is_regular_file(output, ignored) && fs::file_size(output, ignored) > 0;
  if (is_read || (holds_data && output.extension() != ".tar" && !is_tar_archive(output)))
    throw UserError(
        "the artifact would replace {}, which is no artifact; name another file with -o",
        output.string());
}

bool is_standard_output(const std::filesystem::path& path) {
  struct stat named{};
  struct stat standard{};
  return stat(path.c_str(), &named) == 0 && fstat(STDOUT_FILENO, &standard) == 0 &&
         named.st_dev == standard.st_dev && named.st_ino == standard.st_ino;
}

}  // namespace

void execute(const CompileCommand& command, Console& console) {
  check_replaceable(command);
  std::FILE* results = is_standard_output(command.output) ? stderr : stdout;
  check_writable(command.output);

  const runtime::Artifact artifact = compile(command.options, console);
  uint64_t bytes = 0;
  write_file(command.output, [&](const runtime::ByteSink& sink) {
    runtime::write_artifact(artifact, [&](runtime::ByteView piece) {
      sink(piece);
      bytes += piece.size();
    });
  });
  const runtime::Variant& variant = artifact.manifest.variants.front();
  fmt::print(results, "wrote {} ({:.2f} MB; launches: {}; working memory: {:.2f} MB)\n",
             command.output.string(), megabytes(bytes), variant.launches.size(),
             megabytes(variant.arena_bytes.front()));
}

void execute(const RunCommand& command, Console& console) {
  Device device(command.model.device);
  LoadedModel model(device, command.model.artifact, command.model.threads);
  const std::vector<Tensor> outputs =
      model.run(read_input_files(model.inputs(), command.inputs, console));
  make_folder(command.output_folder);
  const auto path_of = [&](size_t i) {
    return command.output_folder / fmt::format("output_{}.npy", i);
  };
  for (size_t i = 0; i < outputs.size(); ++i) check_writable(path_of(i));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::filesystem::path path = path_of(i);
    write_file(path, to_npy(outputs[i]));
    fmt::print("{}: {} {}\n", path.string(), quote(model.outputs()[i].name),
               to_string(outputs[i].type()));
  }
}

void execute(const BenchCommand& command, Console& /*console*/) {
  Device device(command.model.device);
  const Benchmark result =
      LoadedModel(device, command.model.artifact, command.model.threads).benchmark(command.seconds);

  if (command.json) {
    fmt::print(
        R"({{"median_ms": {}, "min_ms": {}, "p99_ms": {}, "runs": {}, "load_ms": {}, "peak_rss_bytes": {}, "threads": {}, "timing": "{}"}})"
        "\n",
        result.median_ms, result.min_ms, result.p99_ms, result.runs, result.load_ms,
        result.peak_rss_bytes, result.threads, result.is_simulated ? "simulated" : "measured");
    return;
  }
  fmt::print("median {:.4g} ms{}, fastest {:.4g} ms, p99 {:.4g} ms over {} runs on {} thread{}\n",
             result.median_ms, result.is_simulated ? " (simulated)" : "", result.min_ms,
             result.p99_ms, result.runs, result.threads, result.threads == 1 ? "" : "s");
  fmt::print("loaded in {:.3g} ms; peak memory {:.1f} MB\n", result.load_ms,
             megabytes(result.peak_rss_bytes));
}

void execute(const TargetsCommand& command, Console& /*console*/) {
  if (command.json) {
    std::vector<std::string> targets;
    for (const Preset& preset : presets()) targets.push_back(to_json(preset.target));
    fmt::print("[\n{}\n]\n", fmt::join(targets, ",\n"));
    return;
  }
  fmt::print("{:<22}{}\n", "host", "This machine (the default)");
  for (const Preset& preset : presets()) {
    std::string remark =
        preset.is_baseline ? fmt::format(" (the baseline of {})", preset.target.kind) : "";
    std::vector<std::string> names = preset.boards;
    for (std::string& name : names)
      if (find_target(name)->kind != preset.target.kind)
        name = fmt::format("{}:{}", preset.target.kind, name);
    if (!names.empty()) remark = fmt::format(" (also {})", fmt::join(names, ", "));
    fmt::print("{:<22}{}{}\n", preset.target.name(), preset.about, remark);
  }
}

void execute(const PrintCommand& command, Console& /*console*/) { fmt::print("{}", command.text); }

}  // namespace onnxc
