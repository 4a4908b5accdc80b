#include <algorithm>

#include "devices/ssh/board.h"
#include "devices/ssh/platform.h"
#include "driver/artifact/loaded_model.h"
#include "driver/cli/commands.h"
#include "driver/cli/output.h"
#include "ir/printer.h"
#include "runtime/support/memory.h"
#include "support/files.h"
#include "support/shell_words.h"
#include "support/wrong_call.h"

namespace onnxc {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLibraryName = "libonnxc_runtime.so";
// The headers have these paths both in a deployed folder and under onnxc's own prefix.
constexpr const char* kHeaderName = "include/onnxc/runtime.h";
constexpr const char* kCppHeaderName = "include/onnxc/runtime.hpp";

void check_deployable(const fs::path& artifact) {
  if (fs::is_directory(artifact))
    throw UserError("{} is a folder; deploy the .tar that it was unpacked from", artifact.string());
  for (const fs::path own : {kRunnerName, kLibraryName, kHeaderName})
    if (artifact.filename() == *own.begin())
      throw UserError("cannot deploy {} beside onnxc's own {}; rename it", artifact.string(),
                      own.string());
  if (artifact.extension() == runtime::kPrecompiledSuffix)
    throw UserError("cannot deploy {}, as onnxc keeps a GPU's code under such names; rename it",
                    artifact.string());
}

/// Loads the staged artifact. For CUDA, the board first compiles it, and the machine code is staged
/// too.
runtime::LoadReply load_staged(Device& device, BoardFolder& folder,
                               const runtime::Manifest& manifest, const std::string& name,
                               const std::string& staged_path, Console& console) {
  const auto load_plainly = [&] {
    return device.call(runtime::LoadPathRequest{staged_path}, kNoTimeout);
  };
  if (!traits_of(backend_of(manifest)).is_precompiled_on_device) return load_plainly();
  runtime::PrecompileReply reply;
  try {
    reply = device.call(runtime::PrecompileRequest{staged_path, folder.path_of(name)}, kNoTimeout);
  } catch (const DeviceFailure& failure) {
    // If the plain load fails too, its error tells the cause.
    const runtime::LoadReply loaded = load_plainly();
    console.warn(fmt::format("{} gets no precompiled code, so its driver will compile the PTX: {}",
                             quote(device.address().name), failure.what()));
    return loaded;
  }
  folder.stage_like(name + runtime::kPrecompiledSuffix, runtime::ByteView(reply.file).text(),
                    staged_path);
  return reply.load;
}

/// A model whose sizes come from its data may refuse any made-up inputs, and is none the worse.
void try_out(LoadedModel& model, Console& console) {
  try {
    model.run(model.made_up_inputs());
  } catch (const DeviceFailure& failure) {
    if (!model.variant().plan || failure.cause() != FailureCause::Refusal ||
        failure.blames_device())
      throw;
    console.warn(fmt::format("the artifact loads, but refuses made-up inputs: {}", failure.what()));
  }
}

/// Nothing replaces what is on the board until the new files have run there together.
void deploy(const fs::path& artifact, const runtime::Manifest& manifest, DeviceAddress address,
            Console& console) {
  const InterruptionScope interruptions;
  const std::string artifact_name = artifact.filename();
  const Words names{artifact_name, artifact_name + runtime::kPrecompiledSuffix,
                    kRunnerName,   kLibraryName,
                    kHeaderName,   kCppHeaderName};
  BoardFolder folder(*address.ssh, BoardFolder::Purpose::Deployment, names);
  if (!traits_of(backend_of(manifest)).is_gpu &&
      !folder.platform().starts_with(manifest.device.architecture))
    throw UserError("it is {}, and the artifact is for {}; compile with --target {} --device {}",
                    folder.platform(), manifest.device.architecture,
                    folder.platform().substr(0, folder.platform().find("-softfp")),
                    to_shell_word(address.name));

  const fs::path programs = address.local_runner.parent_path();
  const runtime::SharedBytes runner = read_board_file(programs, folder.platform(), kRunnerName);
  const runtime::SharedBytes library = read_board_file(programs, folder.platform(), kLibraryName);
  for (const char* header : {kHeaderName, kCppHeaderName})
    folder.stage(header, read_file(programs.parent_path() / header));
  folder.stage(kLibraryName, library.view.text(), /*is_program=*/true);
  address.board_runner = folder.stage(kRunnerName, runner.view.text(), /*is_program=*/true);
  const std::string staged_artifact =
      folder.stage(artifact_name, runtime::file_bytes(artifact).view.text());
  if (folder.is_staged(artifact_name) && !folder.is_free_for_artifact(artifact_name))
    throw UserError(
        "it would replace {}, which is not an artifact as onnxc wrote it; move that away, or name "
        "another folder",
        folder.path_of(artifact_name));
  {
    Device device(address);
    LoadedModel model(
        device, manifest,
        load_staged(device, folder, manifest, artifact_name, staged_artifact, console));
    try_out(model, console);
  }

  std::string list;
  for (const std::string& name : names)
    if (folder.was_offered(name))
      list += fmt::format("  {}{}\n", name, folder.is_staged(name) ? "" : " (unchanged)");
  folder.commit();
  print_text("deployed to {} on {} ({}), and ran it once:\n{}to time it there: {}\n", folder.path(),
             address.ssh->host, folder.platform(), list,
             to_shell_line({folder.path_of(kRunnerName), "bench", folder.path_of(artifact_name)}));
}

}  // namespace

void deploy_command(const Invocation& invocation) {
  std::string artifact;
  Flags flags("onnxc deploy",
              "Puts an artifact, the runtime library, its headers and the runner on a board, and "
              "runs it once.",
              {"model.tar --device ssh://pi@board/opt/app"});
  flags.add({"artifact", "OUT.tar", "What onnxc compiled", true}, artifact);
  DeviceFlags device_flags(flags, invocation,
                           "ssh://[USER@]HOST[:PORT][/FOLDER]; repeat it for several boards");
  if (!flags.parse(invocation.words)) return;
  const std::vector<DeviceAddress> devices = device_flags.all();
  if (devices.empty() ||
      !std::ranges::all_of(devices, [](auto& one) { return one.ssh.has_value(); }))
    throw WrongCall("deploy needs a board, as in --device ssh://pi@board/opt/app");

  const runtime::Manifest manifest = read_manifest(artifact);
  check_deployable(artifact);
  size_t failed = 0;
  for (const DeviceAddress& device : devices) {
    try {
      deploy(artifact, manifest, device, invocation.console);
    } catch (const UserError& error) {
      const std::string message =
          fmt::format("cannot deploy {} to {}: {}", artifact, quote(device.name), error.what());
      if (devices.size() == 1) throw UserError("{}", message);
      invocation.console.warn(message);
      ++failed;
    }
  }
  if (failed > 0) throw UserError("deploying failed on {} of {} boards", failed, devices.size());
}

}  // namespace onnxc
