#include "driver/cli/input_files.h"

#include <fmt/format.h>

#include <algorithm>

#include "driver/artifact/tensor_info.h"
#include "driver/cli/npz.h"
#include "frontend/tensor_file.h"
#include "ir/printer.h"
#include "runtime/commands/tensor_files.h"
#include "runtime/support/error.h"
#include "support/files.h"

namespace onnxc {
namespace {

using runtime::SavedTensor;
using runtime::TensorPorts;

SavedTensor saved_npy(std::string name, std::string source, std::string content) {
  return {std::move(name), std::move(source),
          [npy = std::move(content)] { return runtime::parse_npy(npy); }};
}

/// Returns the tensors in a file, under the names that the file gives them.
std::vector<SavedTensor> open_tensor_file(const std::string& path, const TensorPorts& ports) {
  std::string content = read_file(path);
  std::vector<SavedTensor> saved;
  try {
    if (content.starts_with("PK")) {
      for (auto& [name, npy] : unpack_npz(content)) {
        const bool is_unnamed = name.starts_with("arr_") && !ports.has(name);
        saved.push_back(
            saved_npy(is_unnamed ? "" : name, fmt::format("{}:{}", path, name), std::move(npy)));
      }
    } else if (has_extension(path, ".pb")) {
      const auto [name, tensor] = read_onnx_tensor(path);
      const runtime::HostTensor host = to_host_tensor(name, tensor);
      saved.push_back({name, path, [host] { return runtime::HostTensor(host); }});
    } else {
      saved.push_back(saved_npy("", path, std::move(content)));
    }
  } catch (const UserError& error) {
    throw UserError("cannot read {}: {}", path, error.what());
  }
  return saved;
}

/// Returns the tensors that one flag gives. An archive's arrays whose names the model lacks are
/// left out, since inputs and outputs may share one archive.
std::vector<SavedTensor> tensors_of_flag(const std::string& flag, const TensorPorts& ports) {
  const SavedTensor named = ports.parse_flag(flag);
  const std::string& name = named.name;
  const std::string& path = named.source;
  std::vector<SavedTensor> saved = open_tensor_file(path, ports);
  if (saved.size() == 1) {
    if (!name.empty() || !ports.has(saved[0].name)) saved[0].name = name;
    return saved;
  }
  std::vector<std::string> held;
  held.reserve(saved.size());
  for (const SavedTensor& tensor : saved)
    held.push_back(quote(tensor.source.substr(path.size() + 1)));
  std::erase_if(saved, [&](const SavedTensor& tensor) {
    return name.empty() ? !tensor.name.empty() && !ports.has(tensor.name) : tensor.name != name;
  });
  if (saved.empty())
    throw UserError("{} has the arrays {}, but {}; name them so", path, fmt::join(held, ", "),
                    ports.describe());
  return saved;
}

std::vector<SavedTensor> tensors_of_flags(const std::vector<std::string>& flags,
                                          const TensorPorts& ports) {
  std::vector<SavedTensor> all;
  for (const std::string& flag : flags)
    std::ranges::move(tensors_of_flag(flag, ports), std::back_inserter(all));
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
