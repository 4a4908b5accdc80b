#include "driver/cli/input_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "driver/files.h"
#include "driver/loaded_model.h"
#include "driver/npz.h"
#include "driver/tensor_info.h"
#include "frontend/tensor_file.h"
#include "ir/printer.h"
#include "runtime/commands/tensor_files.h"
#include "runtime/support/error.h"

namespace onnxc {
namespace {

using TensorInfos = std::vector<runtime::TensorInfo>;

/// One tensor of the user's, not yet parsed.
struct SavedTensor {
  std::string name;    ///< Of its input or output; empty if it binds by position.
  std::string source;  ///< Its file, or "FILE:ARRAY".
  std::function<runtime::HostTensor()> parse;
};

bool has_tensor(const TensorInfos& tensors, const std::string& name) {
  return std::ranges::count(tensors, name, &runtime::TensorInfo::name) > 0;
}

std::string list_tensors(const TensorInfos& tensors) {
  std::vector<std::string> parts;
  for (const runtime::TensorInfo& tensor : tensors)
    parts.push_back(quote(tensor.name) + " " + runtime::spell_type(tensor));
  return parts.empty() ? "none" : fmt::to_string(fmt::join(parts, ", "));
}

/// The tensors in a file, under the names that it gives them.
std::vector<SavedTensor> open_tensor_file(const std::string& path, const TensorInfos& places) {
  const std::string content = read_file(path);
  std::vector<SavedTensor> saved;
  try {
    if (content.starts_with("PK")) {
      for (const NpzArray& array : unpack_npz(content)) {
        const bool is_unnamed = array.name.starts_with("arr_") && !has_tensor(places, array.name);
        saved.push_back({is_unnamed ? "" : array.name, path + ":" + array.name,
                         [npy = array.npy] { return runtime::parse_npy(npy); }});
      }
    } else if (path.ends_with(".pb")) {
      const auto [name, tensor] = read_onnx_tensor(path);
      const runtime::ByteView bytes(tensor.bytes().data(), tensor.bytes().size());
      const runtime::HostTensor host{to_tensor_info(name, {tensor.type()}),
                                     {bytes.begin(), bytes.end()}};
      saved.push_back({name, path, [host] { return runtime::HostTensor(host); }});
    } else {
      saved.push_back({"", path, [content] { return runtime::parse_npy(content); }});
    }
  } catch (const UserError& error) {
    throw UserError("cannot read {}: {}", path, error.what());
  }
  return saved;
}

/// The name that `flag` starts with, if any. Names and paths may both hold '=', so the longest
/// wins.
std::string name_in(const std::string& flag, const TensorInfos& places, std::string_view role) {
  std::string name;
  for (const runtime::TensorInfo& place : places)
    if (flag.starts_with(place.name + "=") && place.name.size() > name.size()) name = place.name;
  if (std::error_code ignored; name.empty() && flag.find('=') != std::string::npos &&
                               !std::filesystem::exists(flag, ignored))
    throw UserError("there is no {} {} and no file {}; the model {} {}", role,
                    quote(flag.substr(0, flag.find('='))), flag,
                    role == "input" ? "takes" : "gives", list_tensors(places));
  return name;
}

/// The tensors that one flag gives to `places`, which are inputs or outputs as `role` says. The
/// arrays of an archive that name none of them are left out, since they may be for the other role.
std::vector<SavedTensor> tensors_of_flag(const std::string& flag, const TensorInfos& places,
                                         std::string_view role) {
  const std::string name = name_in(flag, places, role);
  const std::string path = name.empty() ? flag : flag.substr(name.size() + 1);
  std::vector<SavedTensor> saved = open_tensor_file(path, places);
  if (saved.size() == 1) {
    if (!name.empty() || !has_tensor(places, saved[0].name)) saved[0].name = name;
    return saved;
  }
  std::vector<std::string> held;
  held.reserve(saved.size());
  for (const SavedTensor& tensor : saved)
    held.push_back(quote(tensor.source.substr(path.size() + 1)));
  std::erase_if(saved, [&](const SavedTensor& tensor) {
    return name.empty() ? !tensor.name.empty() && !has_tensor(places, tensor.name)
                        : tensor.name != name;
  });
  if (saved.empty())
    throw UserError("{} has the arrays {}; name them after the model's {}s: {}", path,
                    fmt::join(held, ", "), role, list_tensors(places));
  return saved;
}

std::vector<SavedTensor> tensors_of_flags(const std::vector<std::string>& flags,
                                          const TensorInfos& places, std::string_view role) {
  std::vector<SavedTensor> all;
  for (const std::string& flag : flags)
    std::ranges::move(tensors_of_flag(flag, places, role), std::back_inserter(all));
  return all;
}

Tensor read_expected_output(const SavedTensor& saved, const runtime::TensorInfo& output) {
  try {
    const runtime::HostTensor tensor = saved.parse();
    if (tensor.info.shape != output.shape)
      throw UserError("it is {}, and the model gives {}", runtime::spell_type(tensor.info),
                      runtime::spell_type(output));
    return {to_tensor_type(tensor.info), to_bytes(tensor.data)};
  } catch (const std::runtime_error& error) {
    throw UserError("cannot use {} as the output {}: {}", saved.source, quote(output.name),
                    error.what());
  }
}

}  // namespace

GivenInputs read_inputs(const std::vector<runtime::Variant>& variants,
                        const std::vector<std::string>& flags, Console& console) {
  std::vector<std::string> one_tensor_each;
  std::map<std::string, decltype(SavedTensor::parse)> parsers;
  for (SavedTensor& saved : tensors_of_flags(flags, variants.front().inputs, "input")) {
    one_tensor_each.push_back(saved.name.empty() ? saved.source : saved.name + "=" + saved.source);
    parsers[saved.source] = std::move(saved.parse);
  }
  const runtime::InputFiles files = runtime::read_input_files(
      variants, one_tensor_each, [&](const std::string& file) { return parsers.at(file)(); });
  for (const std::string& note : files.notes) console.note(note);

  GivenInputs given{files.variant, {}};
  for (const runtime::TensorInfo& input : variants[files.variant].inputs)
    given.tensors.emplace_back(to_tensor_type(input), to_bytes(files.inputs[given.tensors.size()]));
  return given;
}

std::vector<Tensor> read_expected_outputs(const TensorInfos& outputs,
                                          const std::vector<std::string>& flags) {
  std::vector<SavedTensor> saved = tensors_of_flags(flags, outputs, "output");
  std::vector<Tensor> tensors;
  for (const runtime::TensorInfo& output : outputs) {
    auto found = std::ranges::find(saved, output.name, &SavedTensor::name);
    if (found == saved.end()) found = std::ranges::find(saved, std::string(), &SavedTensor::name);
    if (found == saved.end()) break;
    tensors.push_back(read_expected_output(*found, output));
    saved.erase(found);
  }
  if (tensors.size() != outputs.size() || !saved.empty())
    throw UserError("--expect needs one tensor for each of the model's outputs: {}",
                    list_tensors(outputs));
  return tensors;
}

}  // namespace onnxc
