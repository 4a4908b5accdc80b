#include "driver/cli/commands.h"
#include "driver/cli/input_files.h"
#include "driver/files.h"
#include "driver/loaded_model.h"
#include "driver/npy.h"
#include "ir/printer.h"

namespace onnxc {

void run_command(const Invocation& invocation) {
  std::string artifact;
  Words inputs;
  std::string folder;
  std::optional<int> threads;
  Flags flags("onnxc run",
              "Runs an artifact once, and writes output_0.npy, output_1.npy and so on.");
  flags.add({"artifact", "OUT.tar", "What onnxc compiled", true}, artifact);
  flags.add_list({"--input", "[NAME=]FILE.npy", "Files without a name bind in the model's order"},
                 inputs);
  flags.add({"--output-dir", "DIR", "Where the outputs go", true}, folder);
  flags.add_threads("By default one for each big core", threads);
  DeviceFlags devices(flags, invocation);
  if (!flags.parse(invocation.words)) return;

  Device device(devices.only());
  LoadedModel model(device, artifact, threads.value_or(0));
  const std::vector<Tensor> outputs =
      model.run(read_input_files(model.inputs(), inputs, invocation.console));
  make_folder(folder);
  const auto path_of = [&](size_t i) {
    return std::filesystem::path(folder) / fmt::format("output_{}.npy", i);
  };
  for (size_t i = 0; i < outputs.size(); ++i) check_writable(path_of(i));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::filesystem::path path = path_of(i);
    write_file(path, to_npy(outputs[i]));
    fmt::print("{}: {} {}\n", path.string(), quote(model.outputs()[i].name),
               to_string(outputs[i].type()));
  }
}

}  // namespace onnxc
