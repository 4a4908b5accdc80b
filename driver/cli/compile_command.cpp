#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "driver/artifact/artifact_files.h"
#include "driver/artifact/run_shapes.h"
#include "driver/cli/commands.h"
#include "driver/cli/flag_values.h"
#include "driver/cli/import_flags.h"
#include "driver/pipeline.h"
#include "ir/printer.h"
#include "runtime/support/text.h"
#include "support/files.h"
#include "support/shell_words.h"
#include "support/wrong_call.h"

namespace onnxc {
namespace {

struct CompileCommand {
  CompileOptions options;
  std::filesystem::path output;
};

/// Returns the user's own command, changed to tune all tasks for the default time.
std::string tuning_command(const Words& words) {
  Words kept{"onnxc"};
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string flag = words[i].substr(0, words[i].find('='));
    if (flag != "--tune" && flag != "--tune-time" && flag != "--shard") kept.push_back(words[i]);
    if (words[i] == "--tune-time" || words[i] == "--shard") ++i;
  }
  return to_shell_line(kept) + " --tune";
}

StateRule parse_state_rule(const std::string& text) {
  const size_t equals = text.find('=');
  if (equals == 0 || equals == std::string::npos || equals + 1 == text.size())
    throw WrongCall("--state takes OUTPUT=INPUT, such as 'present.*=past.*', and not {}",
                    quote(text));
  return {text.substr(0, equals), text.substr(equals + 1)};
}

/// Reads the flags of a compile. Returns nothing if it has answered `--help` or `--version`.
std::optional<CompileCommand> parse_compile(const Invocation& invocation) {
  CompileOptions options;
  std::string model, output, log, dump;
  std::optional<std::string> tune_time, shard, max_size, precision, calibrate, max_error;

  Flags flags(
      "onnxc", "Compiles an ONNX model into one fast, self-contained file.",
      {"resnet18.onnx --tune", "model.onnx --dim batch=1 --target aarch64:cortex-a72 -o pi4.tar",
       "bert.onnx --dim batch=1,4 --dim length=1..512 --typical length=64",
       "model.onnx --target cuda --tune --device ssh://nvidia@tx2"},
      fmt::format("Other commands, each with its own --help:\n{}\n", command_overview()));
  flags.add({"model", "MODEL.onnx", "The ONNX file", true}, model);
  flags.add({"-o,--output", "OUT.tar", "The artifact; by default MODEL.tar in this folder"},
            output);
  flags.add({"--target", "T", "host (the default), KIND[:MODEL] or a JSON file"}, options.target);
  ImportFlags imports(flags);
  Words states;
  flags.add_repeated({"--state", "OUTPUT=INPUT",
                      "Keeps the output as the next run's input; * matches alike on both sides"},
                     states);
  flags.add_switch("--tune", "Finds the fastest configs on the device first", options.tune);
  flags.add({"--tune-time", "TIME", "How long to tune at most; by default 60s"}, tune_time);
  flags.add({"--shard", "K/N", "Tunes only the Kth of N parts of the tasks"}, shard);
  flags.add_threads("The threads to tune and select configs for", options.threads);
  DeviceFlags devices(flags, invocation,
                      "local (the default), ssh://[USER@]HOST[:PORT][/FOLDER] or exec:COMMAND; "
                      "repeat it to share the trials");
  flags.add({"--log", "FILE", "The tuning log; by default onnxc-tuning/KIND.jsonl"}, log);
  flags.add_switch("--strict", "Fails if a task has no measured config", options.strict);
  flags.add({"--precision", "fp32|tf32|fp16|int8|int4",
             "How tensors are stored and multiplied; by default as in the model"},
            precision);
  flags.add({"--calibrate", "DATA",
             "Samples for int8 or fp16: a folder of .npy, .npz or pictures, or one .npz"},
            calibrate);
  flags.add(
      {"--max-error", "X",
       "Under int8, keeps layers in float until the relative error is below X; by default 0.1"},
      max_error);
  flags.add_repeated(
      {"--keep-fp32", "PATTERN", "Keeps in fp32 the layers of the nodes that this glob names"},
      options.precision.keep_fp32);
  flags.add(
      {"--max-size", "RATIO",
       "The most times its model's size that the artifact may take for speed; by default 2.5"},
      max_size);
  flags.add({"--dump", "DIR", "Writes every step of the compiler there"}, dump);
  if (!flags.parse(invocation.words)) return std::nullopt;

  if ((tune_time || shard) && !options.tune)
    throw WrongCall("{} requires --tune", shard ? "--shard" : "--tune-time");
  if (precision) options.precision.precision = parse_precision(*precision);
  if (calibrate && precision && *precision != "int8" && *precision != "fp16")
    throw WrongCall("--precision {} needs no samples; drop --calibrate, or ask for int8 or fp16",
                    *precision);
  if (calibrate) options.calibration_data = *calibrate;
  const bool is_int8 = options.precision.precision == Precision::Int8;
  if (is_int8 && !calibrate)
    throw WrongCall(
        "--precision int8 needs samples of real inputs, to find the ranges of the activations; add "
        "--calibrate DATA\n  DATA is a folder with a sample in each .npy or .npz file, or one .npz "
        "that stacks them, or with --image a folder of pictures. About 100 samples are enough.\n  "
        "--precision int4 needs no data, and a model that is quantised already needs no flag.");
  if (max_error && !is_int8) throw WrongCall("--max-error requires --precision int8");
  if (max_error) options.max_error = parse_max_error(*max_error);
  options.model = model;
  options.imports = imports.all();
  std::ranges::transform(states, std::back_inserter(options.states), parse_state_rule);
  if (tune_time) options.tune_seconds = parse_duration("--tune-time", *tune_time);
  if (max_size) options.max_size = parse_size_ratio(*max_size);
  if (shard) options.shard = parse_shard(*shard);
  options.devices = devices.all();
  options.local_device = devices.local();
  if (!log.empty()) options.log = log;
  if (!dump.empty()) options.dump_folder = dump;
  options.tuning_command = tuning_command(invocation.words);
  return CompileCommand{options, output.empty() ? options.model.stem().string() + ".tar" : output};
}

void check_is_no_artifact(const std::filesystem::path& model) {
  if (!is_artifact_file(model)) return;
  throw UserError(
      "{} is an artifact, and so is compiled already; give its ONNX file to compile that again, or "
      "use it as in `{}`",
      model.string(), to_shell_line({"onnxc", "bench", model}));
}

/// Refuses to overwrite anything but an artifact. PyTorch's checkpoints are often named .tar too.
void check_replaceable(const CompileCommand& command) {
  const CompileOptions& options = command.options;
  const auto refuse = [&](std::string_view what) {
    throw UserError("the artifact would replace {}, which is {}; name another file with -o",
                    command.output.string(), what);
  };
  if (is_same_file(command.output, options.model)) refuse("the file to compile");
  if (options.log && is_same_file(command.output, *options.log)) refuse("the tuning log");
  if (holds_data(command.output) && !is_artifact_file(command.output))
    refuse("not an artifact as onnxc wrote it");
}

bool is_standard_output(const std::filesystem::path& path) {
  struct stat named{};
  struct stat standard{};
  return stat(path.c_str(), &named) == 0 && fstat(STDOUT_FILENO, &standard) == 0 &&
         named.st_dev == standard.st_dev && named.st_ino == standard.st_ino;
}

}  // namespace

void compile_command(const Invocation& invocation) {
  const std::optional<CompileCommand> parsed = parse_compile(invocation);
  if (!parsed) return;
  const CompileCommand& command = *parsed;
  check_is_no_artifact(command.options.model);
  check_replaceable(command);
  std::FILE* results = is_standard_output(command.output) ? stderr : stdout;
  check_writable(command.output);

  const runtime::Artifact artifact = compile(command.options, invocation.console);
  check_replaceable(command);  // Tuning takes long, and a file may have appeared meanwhile.
  uint64_t bytes = 0;
  write_file(command.output, [&](const runtime::ByteSink& sink) {
    runtime::write_artifact(artifact, [&](runtime::ByteView piece) {
      sink(piece);
      bytes += piece.size();
    });
  });
  size_t launches = 0;
  uint64_t memory = 0;
  const std::vector<runtime::Variant>& variants = artifact.manifest.variants;
  for (const runtime::Variant& variant : variants) {
    launches = std::max(launches, variant.launches.size());
    memory = std::max(memory, typical_arena_bytes(variant));
  }
  fmt::print(
      results, "wrote {} ({:.2f} MB; {}launches: {}; working memory: {:.2f} MB)\n",
      runtime::without_controls(command.output.string()), megabytes(bytes),
      variants.size() > 1 ? fmt::format("{} variants; in the largest, ", variants.size()) : "",
      launches, megabytes(memory));
}

}  // namespace onnxc
