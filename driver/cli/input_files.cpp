#include "driver/cli/input_files.h"

#include <algorithm>

#include "driver/artifact/tensor_info.h"
#include "driver/data/saved_tensors.h"
#include "ir/printer.h"
#include "runtime/commands/tensor_files.h"
#include "runtime/support/error.h"

namespace onnxc {
namespace {

using runtime::SavedTensor;
using runtime::TensorPorts;

std::vector<SavedTensor> tensors_of_flags(const std::vector<std::string>& flags,
                                          const TensorPorts& ports) {
  std::vector<SavedTensor> all;
  for (const std::string& flag : flags) {
    const SavedTensor named = ports.parse_flag(flag);
    std::ranges::move(
        tensors_for_ports(named.source, open_tensor_file(named.source), ports, named.name),
        std::back_inserter(all));
  }
  return all;
}

Tensor read_expected_output(const SavedTensor& saved, const runtime::TensorInfo& output) {
  try {
    const runtime::HostTensor tensor = saved.read();
    if (!runtime::takes_shape(output, tensor.info.shape))
      throw UserError("it is {}, and the model gives {}", runtime::spell_type(tensor.info),
                      runtime::spell_type(output));
    return to_tensor(tensor);
  } catch (const std::runtime_error& error) {
    throw UserError("cannot use {} as the output {}: {}", saved.source, quote(output.name),
                    error.what());
  }
}

}  // namespace

GivenInputs read_inputs(const std::vector<runtime::Variant>& variants,
                        const std::vector<std::string>& flags, std::optional<int> seed,
                        Console& console) {
  const runtime::InputFiles files = runtime::bind_inputs(
      variants, tensors_of_flags(flags, TensorPorts::inputs(variants.front())), seed);
  for (const std::string& note : files.notes) console.note(note);

  GivenInputs given{files.variant, {}};
  for (const runtime::HostTensor& input : files.inputs) given.tensors.push_back(to_tensor(input));
  return given;
}

std::vector<Tensor> read_expected_outputs(const runtime::Variant& variant,
                                          const std::vector<std::string>& flags) {
  const TensorPorts ports = TensorPorts::outputs(variant);
  std::vector<Tensor> tensors;
  for (const SavedTensor& saved : ports.put_in_order(tensors_of_flags(flags, ports)))
    tensors.push_back(read_expected_output(saved, variant.outputs[tensors.size()]));
  return tensors;
}

}  // namespace onnxc
