#include <climits>

#include "driver/artifact/loaded_model.h"
#include "driver/artifact/tensor_info.h"
#include "driver/cli/commands.h"
#include "driver/cli/input_files.h"
#include "driver/cli/output.h"
#include "runtime/commands/tensor_files.h"

namespace onnxc {

void run_command(const Invocation& invocation) {
  std::string artifact;
  Words inputs;
  std::string folder;
  std::optional<int> seed;
  std::optional<int> threads;
  Flags flags("onnxc run",
              "Runs an artifact once, and writes output_0.npy, output_1.npy and so on.",
              {"model.tar --input image.npy --output-dir out",
               "bert.tar --input input_ids=ids.npy attention_mask=mask.npy --output-dir out",
               "bert.tar --input inputs.npz --output-dir out --device ssh://pi@board"});
  flags.add({"artifact", "OUT.tar", "What onnxc compiled", true}, artifact);
  flags.add_list({"--input", "[NAME=]FILE", kInputHelp}, inputs);
  flags.add({"--output-dir", "DIR", "Where the outputs go", true}, folder);
  flags.add({"--seed", "N", "Makes the model's random numbers repeatable"}, seed, 0, INT_MAX);
  flags.add_threads("By default one for each big core", threads);
  DeviceFlags devices(flags, invocation);
  if (!flags.parse(invocation.words)) return;

  Device device(devices.only());
  LoadedModel model(device, artifact, threads.value_or(0));
  const GivenInputs given =
      read_inputs(model.manifest().variants, inputs, seed, invocation.console);
  model.select(given.variant);
  std::vector<runtime::HostTensor> outputs;
  for (const Tensor& output : model.run(given.tensors))
    outputs.push_back(to_host_tensor(model.variant().outputs[outputs.size()].name, output));
  print_text("{}", runtime::write_output_files(outputs, folder));
}

}  // namespace onnxc
