#pragma once

// This file finds an OpenCL library and its devices. Failures throw `Error`.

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
  /// A graphics card has its own memory, and an integrated GPU has not.
  bool has_own_memory = false;
};

/// Loads the library on first use. The library then stays loaded, since drivers run threads.
const Api& api();

/// Returns the library's devices on all its platforms, best first. The list is never empty.
const std::vector<FoundDevice>& found_devices();

/// Returns the device of this number, or throws an error that lists all devices.
const FoundDevice& found_device(size_t ordinal);

/// Returns the text that one of the clGet*Info functions gives for `subject`, or "" if it gives
/// none.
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

/// Returns the number that one of the clGet*Info functions gives for `subject`, or 0 if it gives
/// none.
template <typename Number, typename Query, typename... Subject>
Number query_number(Query query, Subject... subject) {
  Number number = 0;
  return query(subject..., sizeof number, &number, nullptr) == Status::Success ? number : 0;
}

}  // namespace onnxc::runtime::opencl
