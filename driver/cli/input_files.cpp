#include "driver/cli/input_files.h"

#include <fmt/format.h>

#include <algorithm>

#include "driver/files.h"
#include "driver/npy.h"
#include "driver/tensor_info.h"
#include "ir/printer.h"

namespace onnxc {
namespace {

using Inputs = std::vector<runtime::TensorInfo>;

std::string describe(const Inputs& inputs) {
  std::vector<std::string> parts;
  for (const runtime::TensorInfo& input : inputs)
    parts.push_back(fmt::format("{} {}", quote(input.name), to_string(to_tensor_type(input))));
  return parts.empty() ? "the model takes no input"
                       : fmt::format("the model takes {}", fmt::join(parts, ", "));
}

/// The input that `flag` names. Names and paths may both hold '=', so the longest name wins.
std::optional<size_t> named_input(const Inputs& inputs, const std::string& flag) {
  std::optional<size_t> found;
  for (size_t i = 0; i < inputs.size(); ++i)
    if (flag.starts_with(inputs[i].name + "=") &&
        (!found || inputs[i].name.size() > inputs[*found].name.size()))
      found = i;
  std::error_code ignored;
  if (!found && flag.find('=') != std::string::npos && !std::filesystem::exists(flag, ignored))
    throw UserError("there is no input {} and no file {}; {}",
                    quote(flag.substr(0, flag.find('='))), flag, describe(inputs));
  return found;
}

std::vector<std::string> match_files(const Inputs& inputs, const std::vector<std::string>& flags) {
  if (flags.size() != inputs.size())
    throw UserError("{}, so it needs {} --input, not {}", describe(inputs), inputs.size(),
                    flags.size());
  std::vector<std::optional<std::string>> named(inputs.size());
  std::vector<std::string> unnamed;
  for (const std::string& flag : flags) {
    const std::optional<size_t> input = named_input(inputs, flag);
    if (!input) {
      unnamed.push_back(flag);
    } else if (std::exchange(named[*input], flag.substr(inputs[*input].name.size() + 1))) {
      throw UserError("the input {} is given twice; {}", quote(inputs[*input].name),
                      describe(inputs));
    }
  }
  std::vector<std::string> files;
  files.reserve(named.size());
  for (size_t next = 0; const std::optional<std::string>& file : named)
    files.push_back(file ? *file : unnamed[next++]);
  return files;
}

Tensor read_input(const runtime::TensorInfo& input, const std::string& file, Console& console) {
  const TensorType wanted = to_tensor_type(input);
  const std::string content = read_file(file);
  try {
    Tensor tensor = parse_npy(content);
    if (tensor.type() == wanted) return tensor;
    if (tensor.type() != TensorType{ElementType::Float64, wanted.shape} ||
        wanted.element != ElementType::Float32)
      throw UserError("it is {}, and the model takes {}", to_string(tensor.type()),
                      to_string(wanted));
    console.note(fmt::format("converting {} from float64 to float32", file));
    return Tensor::generate(wanted, [&](int64_t offset) { return tensor.at(offset); });
  } catch (const UserError& error) {
    throw UserError("cannot use {} as the input {}: {}", file, quote(input.name), error.what());
  }
}

}  // namespace

std::vector<Tensor> read_input_files(const Inputs& inputs, const std::vector<std::string>& flags,
                                     Console& console) {
  const std::vector<std::string> files = match_files(inputs, flags);
  std::vector<Tensor> tensors;
  tensors.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    tensors.push_back(read_input(inputs[i], files[i], console));
  return tensors;
}

}  // namespace onnxc
