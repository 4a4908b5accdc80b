#include "runtime/commands/tensor_files.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <list>
#include <utility>

#include "runtime/commands/npy.h"
#include "runtime/support/error.h"
#include "runtime/support/files.h"
#include "runtime/support/random_seed.h"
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

/// A camera's frame comes without the batch axis that its input has.
bool is_single_frame(const TensorInfo& given, const TensorInfo& input) {
  return given.type == ElementType::UInt8 && input.type == given.type && given.shape.size() == 3 &&
         input.shape.size() == 4;
}

/// Drops the variants whose input `index` the tensor cannot be, and refuses if none would be left.
void keep_fitting(std::vector<const Variant*>& variants, size_t index, const TensorInfo& given) {
  std::vector<const Variant*> fitting;
  std::vector<std::string> others;
  for (const Variant* variant : variants) {
    const TensorInfo& wanted = variant->inputs.at(index);
    const bool narrows = given.type == ElementType::Float64 && wanted.type == ElementType::Float32;
    if (takes_shape(wanted, given.shape) && (given.type == wanted.type || narrows)) {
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

bool TensorPorts::has(const std::string& name) const {
  return std::any_of(tensors_.begin(), tensors_.end(),
                     [&](const TensorInfo& tensor) { return tensor.name == name; });
}

std::string TensorPorts::describe() const {
  std::vector<std::string> parts(tensors_.size());
  std::transform(tensors_.begin(), tensors_.end(), parts.begin(), spell_tensor);
  return "the model " + verb_ + " " + (parts.empty() ? "no " + noun_ : join(parts));
}

SavedTensor TensorPorts::parse_flag(const std::string& flag) const {
  // Names and paths may both hold '=', so the longest name wins.
  for (size_t end = flag.size(); end-- > 1;) {
    if (flag[end] == '=' && has(flag.substr(0, end)))
      return {flag.substr(0, end), flag.substr(end + 1), {}};
  }
  if (flag.find('=') != std::string::npos && access(flag.c_str(), F_OK) != 0) {
    refuse("there is no " + noun_ + " " + quote(flag.substr(0, flag.find('='))) + " and no file " +
           flag + "; " + describe());
  }
  return {"", flag, {}};
}

std::vector<SavedTensor> TensorPorts::put_in_order(std::vector<SavedTensor> saved) const {
  if (saved.size() != tensors_.size()) {
    refuse(describe() + ", so it needs " + std::to_string(tensors_.size()) + " " + flag_ +
           ", not " + std::to_string(saved.size()));
  }
  std::stable_partition(saved.begin(), saved.end(),
                        [](const SavedTensor& tensor) { return !tensor.name.empty(); });
  std::vector<SavedTensor> ordered(tensors_.size());
  for (SavedTensor& tensor : saved) {
    const auto is_open = [&](size_t port) {
      return !ordered[port].read && (tensor.name.empty() || tensor.name == tensors_[port].name);
    };
    size_t port = 0;
    while (port < ordered.size() && !is_open(port)) ++port;
    if (port == ordered.size())
      refuse("the " + noun_ + " " + quote(tensor.name) + " is given twice; " + describe());
    ordered[port] = std::move(tensor);
  }
  return ordered;
}

InputFiles bind_inputs(const std::vector<Variant>& variants, std::vector<SavedTensor> saved,
                       std::optional<uint64_t> seed) {
  const Tensors& inputs = variants.front().inputs;
  saved = TensorPorts::inputs(variants.front()).put_in_order(std::move(saved));
  std::vector<const Variant*> candidates;
  candidates.reserve(variants.size());
  for (const Variant& variant : variants) candidates.push_back(&variant);
  InputFiles result;
  for (size_t i = 0; i < saved.size(); ++i) {
    HostTensor tensor;
    try {
      tensor = saved[i].read();
      if (is_single_frame(tensor.info, inputs[i]))
        tensor.info.shape.insert(tensor.info.shape.begin(), 1);
      keep_fitting(candidates, i, tensor.info);
    } catch (const Error& error) {
      refuse("cannot use " + saved[i].source + " as the input " + quote(inputs[i].name) + ": " +
             error.what());
    }
    if (tensor.info.type != inputs[i].type) {
      result.notes.push_back("converting " + saved[i].source + " from float64 to float32");
      tensor.data = narrow_to_float32(tensor.data);
    }
    result.inputs.push_back(
        {{inputs[i].name, inputs[i].type, tensor.info.shape}, std::move(tensor.data)});
  }
  if (draws_random_numbers(variants.front())) {
    const RandomSeed given = seed ? RandomSeed{*seed} : RandomSeed::fresh();
    Bytes& bytes = result.inputs.emplace_back(HostTensor{inputs.back(), Bytes(sizeof given)}).data;
    std::memcpy(bytes.data(), &given, sizeof given);
  }
  result.variant = candidates.front() - variants.data();
  return result;
}

InputFiles read_input_files(const std::vector<Variant>& variants,
                            const std::vector<std::string>& flags, std::optional<uint64_t> seed) {
  std::vector<SavedTensor> saved;
  for (const std::string& flag : flags) {
    SavedTensor& tensor =
        saved.emplace_back(TensorPorts::inputs(variants.front()).parse_flag(flag));
    tensor.read = [file = tensor.source] { return parse_npy(read_whole_file(file)); };
  }
  return bind_inputs(variants, std::move(saved), seed);
}

std::string write_output_files(const std::vector<HostTensor>& outputs, const std::string& folder) {
  constexpr unsigned kAsTheUmaskAllows = 0777;
  make_folders(folder, kAsTheUmaskAllows);
  remove_stale_partials(folder);
  std::list<PendingFile> files;
  std::string report;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string path =
        folder + (folder.back() == '/' ? "" : "/") + "output_" + std::to_string(i) + ".npy";
    PendingFile& file = files.emplace_back(path);
    file.append(npy_header(outputs[i].info));
    file.append(outputs[i].data);
    file.close();
    report += path + ": " + spell_tensor(outputs[i].info) + "\n";
  }
  for (PendingFile& file : files) file.commit();
  return report;
}

}  // namespace onnxc::runtime
