#pragma once

// Finding an OpenCL library and its devices. Failures throw `Error`.

#include <algorithm>
#include <string>
#include <vector>

#include "runtime/device_description.h"
#include "runtime/opencl/api.h"

namespace onnxc::runtime::opencl {

struct FoundDevice {
  PlatformHandle platform = nullptr;
  DeviceHandle handle = nullptr;
  OpenClDescription description;
  bool has_own_memory = false;  ///< As a graphics card has, and an integrated GPU has not.
};

/// Loads the library on first use. It then stays loaded, since drivers run threads.
const Api& api();

/// The library's devices on all its platforms, best first. Never empty.
const std::vector<FoundDevice>& found_devices();

/// One of those, or an error that lists them.
const FoundDevice& found_device(size_t ordinal);

/// The text that one of the clGet*Info functions gives for `subject`, or "" if it gives none.
template <typename Query, typename... Subject>
std::string query_text(Query query, Subject... subject) {
  size_t size = 0;
  if (query(subject..., 0, nullptr, &size) != Status::Success || size == 0) return {};
  std::string text(size, '\0');
  if (query(subject..., size, text.data(), nullptr) != Status::Success) return {};
  text.resize(std::min(text.find('\0'), size));
  text.resize(text.find_last_not_of(" \n") + 1);
  return text;
}

/// Likewise for a number, or 0.
template <typename Number, typename Query, typename... Subject>
Number query_number(Query query, Subject... subject) {
  Number number = 0;
  return query(subject..., sizeof number, &number, nullptr) == Status::Success ? number : 0;
}

}  // namespace onnxc::runtime::opencl
