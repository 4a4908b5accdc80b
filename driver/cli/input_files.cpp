#include "driver/cli/input_files.h"

#include <algorithm>

#include "driver/artifact/recorded_options.h"
#include "driver/artifact/tensor_info.h"
#include "driver/data/frames.h"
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

/// Returns the input for which a picture is meant: the one that its flag names, or else the first
/// image that is still free.
const runtime::TensorInfo& input_of_picture(const SavedTensor& picture,
                                            const runtime::Variant& variant,
                                            const ImportOptions& options,
                                            const std::vector<SavedTensor>& earlier) {
  for (const runtime::TensorInfo& input : variant.inputs) {
    const bool is_free = std::ranges::count(earlier, input.name, &SavedTensor::name) == 0;
    if (picture.name.empty() ? is_free && options.images.contains(input.name)
                             : picture.name == input.name)
      return input;
  }
  return variant.inputs.front();
}

std::vector<SavedTensor> inputs_of_flags(const std::vector<std::string>& flags,
                                         const runtime::Variant& variant) {
  const TensorPorts ports = TensorPorts::inputs(variant);
  std::vector<std::string> arrays;
  std::vector<SavedTensor> pictures;
  for (const std::string& flag : flags) {
    if (is_picture_file(flag) && !variant.inputs.empty()) {
      pictures.push_back(ports.parse_flag(flag));
    } else {
      arrays.push_back(flag);
    }
  }
  std::vector<SavedTensor> all = tensors_of_flags(arrays, ports);
  std::ranges::stable_partition(pictures, [](const SavedTensor& one) { return !one.name.empty(); });
  for (const SavedTensor& picture : pictures) {
    const ImportOptions options = recorded_options(variant.import_options);
    all.push_back(picture_as_frame(picture.source, input_of_picture(picture, variant, options, all),
                                   options));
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
  const runtime::InputFiles files =
      runtime::bind_inputs(variants, inputs_of_flags(flags, variants.front()), seed);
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
