#include "driver/data/saved_tensors.h"

#include <fmt/format.h>

#include "driver/artifact/tensor_info.h"
#include "driver/data/npz.h"
#include "frontend/tensor_file.h"
#include "support/files.h"
#include "support/quote.h"

namespace onnxc {
namespace {

using runtime::SavedTensor;

SavedTensor saved_npy(std::string name, std::string source, std::string content) {
  return {std::move(name), std::move(source),
          [npy = std::move(content)] { return runtime::parse_npy(npy); }};
}

}  // namespace

std::vector<SavedTensor> open_tensor_file(const std::string& path) {
  std::string content = read_file(path);
  std::vector<SavedTensor> saved;
  try {
    if (content.starts_with("PK")) {
      for (auto& [name, npy] : unpack_npz(content))
        saved.push_back(saved_npy(name, fmt::format("{}:{}", path, name), std::move(npy)));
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

std::vector<SavedTensor> tensors_for_ports(const std::string& path, std::vector<SavedTensor> saved,
                                           const runtime::TensorPorts& ports,
                                           const std::string& name) {
  if (saved.size() == 1) {
    if (!name.empty() || !ports.has(saved[0].name)) saved[0].name = name;
    return saved;
  }
  std::vector<std::string> held;
  held.reserve(saved.size());
  for (SavedTensor& tensor : saved) {
    held.push_back(quote(tensor.name));
    if (tensor.name.starts_with("arr_") && !ports.has(tensor.name)) tensor.name.clear();
  }
  std::erase_if(saved, [&](const SavedTensor& tensor) {
    return name.empty() ? !tensor.name.empty() && !ports.has(tensor.name) : tensor.name != name;
  });
  if (saved.empty())
    throw UserError("{} has the arrays {}, but {}; name them so", path, fmt::join(held, ", "),
                    ports.describe());
  return saved;
}

}  // namespace onnxc
