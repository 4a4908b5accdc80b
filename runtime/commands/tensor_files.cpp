#include "runtime/commands/tensor_files.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <list>
#include <optional>
#include <utility>

#include "runtime/commands/npy.h"
#include "runtime/support/error.h"
#include "runtime/support/files.h"
#include "runtime/support/text.h"

namespace onnxc::runtime {
namespace {

using Tensors = std::vector<TensorInfo>;

[[noreturn]] void refuse(const std::string& reason) {
  throw Error(ErrorKind::InvalidArgument, reason);
}

std::string spell_tensor(const TensorInfo& tensor) {
  return quote(tensor.name) + " " + spell_type(tensor);
}

std::string describe(const Tensors& inputs) {
  std::vector<std::string> parts(inputs.size());
  std::transform(inputs.begin(), inputs.end(), parts.begin(), spell_tensor);
  return "the model takes " + (parts.empty() ? "no input" : join(parts));
}

/// The input that `flag` names. Names and paths may both hold '=', so the longest name wins.
std::optional<size_t> named_input(const Tensors& inputs, const std::string& flag) {
  std::optional<size_t> found;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string& name = inputs[i].name;
    if (flag.compare(0, name.size() + 1, name + "=") == 0 &&
        (!found || name.size() > inputs[*found].name.size()))
      found = i;
  }
  if (!found && flag.find('=') != std::string::npos && access(flag.c_str(), F_OK) != 0) {
    refuse("there is no input " + quote(flag.substr(0, flag.find('='))) + " and no file " + flag +
           "; " + describe(inputs));
  }
  return found;
}

/// The file for each input.
std::vector<std::string> match_files(const Tensors& inputs, const std::vector<std::string>& flags) {
  if (flags.size() != inputs.size()) {
    refuse(describe(inputs) + ", so it needs " + std::to_string(inputs.size()) + " --input, not " +
           std::to_string(flags.size()));
  }
  std::vector<std::optional<std::string>> named(inputs.size());
  std::vector<std::string> unnamed;
  for (const std::string& flag : flags) {
    const std::optional<size_t> input = named_input(inputs, flag);
    if (!input) {
      unnamed.push_back(flag);
    } else if (std::exchange(named[*input], flag.substr(inputs[*input].name.size() + 1))) {
      refuse("the input " + quote(inputs[*input].name) + " is given twice; " + describe(inputs));
    }
  }
  std::vector<std::string> files;
  files.reserve(named.size());
  auto next = unnamed.begin();
  for (const std::optional<std::string>& file : named) files.push_back(file ? *file : *next++);
  return files;
}

Bytes narrow_to_float32(const Bytes& doubles) {
  Bytes floats(doubles.size() / 2);
  for (size_t at = 0; at < floats.size(); at += sizeof(float)) {
    double wide = 0;
    std::memcpy(&wide, &doubles[2 * at], sizeof wide);
    const auto narrow = static_cast<float>(wide);
    std::memcpy(&floats[at], &narrow, sizeof narrow);
  }
  return floats;
}

/// Drops the variants whose input `index` the tensor cannot be, and refuses if none would be left.
void keep_fitting(std::vector<const Variant*>& variants, size_t index, const TensorInfo& given) {
  std::vector<const Variant*> fitting;
  std::vector<std::string> others;
  for (const Variant* variant : variants) {
    const TensorInfo& wanted = variant->inputs.at(index);
    const bool narrows = given.type == ElementType::Float64 && wanted.type == ElementType::Float32;
    if (given.shape == wanted.shape && (given.type == wanted.type || narrows)) {
      fitting.push_back(variant);
    } else if (std::count(others.begin(), others.end(), spell_type(wanted)) == 0) {
      others.push_back(spell_type(wanted));
    }
  }
  if (fitting.empty())
    refuse("it is " + spell_type(given) + ", and the model takes " + join(others, " or "));
  variants = std::move(fitting);
}

}  // namespace

InputFiles read_input_files(const std::vector<Variant>& variants,
                            const std::vector<std::string>& flags) {
  return read_input_files(variants, flags,
                          [](const std::string& file) { return parse_npy(read_whole_file(file)); });
}

InputFiles read_input_files(const std::vector<Variant>& variants,
                            const std::vector<std::string>& flags,
                            const std::function<HostTensor(const std::string& file)>& read) {
  const Tensors& inputs = variants.front().inputs;
  const std::vector<std::string> files = match_files(inputs, flags);
  std::vector<const Variant*> candidates;
  candidates.reserve(variants.size());
  for (const Variant& variant : variants) candidates.push_back(&variant);
  InputFiles result;
  for (size_t i = 0; i < inputs.size(); ++i) {
    HostTensor tensor;
    try {
      tensor = read(files[i]);
      keep_fitting(candidates, i, tensor.info);
    } catch (const Error& error) {
      refuse("cannot use " + files[i] + " as the input " + quote(inputs[i].name) + ": " +
             error.what());
    }
    if (tensor.info.type != inputs[i].type) {
      result.notes.push_back("converting " + files[i] + " from float64 to float32");
      tensor.data = narrow_to_float32(tensor.data);
    }
    result.inputs.push_back(std::move(tensor.data));
  }
  result.variant = candidates.front() - variants.data();
  return result;
}

std::string write_output_files(const Tensors& tensors, const std::vector<Bytes>& outputs,
                               const std::string& folder) {
  constexpr unsigned kAsTheUmaskAllows = 0777;
  make_folders(folder, kAsTheUmaskAllows);
  std::list<PendingFile> files;
  std::string report;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const std::string path =
        folder + (folder.back() == '/' ? "" : "/") + "output_" + std::to_string(i) + ".npy";
    files.emplace_back(path,
                       std::initializer_list<ByteView>{npy_header(tensors[i]), outputs.at(i)});
    report += path + ": " + spell_tensor(tensors[i]) + "\n";
  }
  for (PendingFile& file : files) file.commit();
  return report;
}

}  // namespace onnxc::runtime
