#include "targets/opencl_targets.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "targets/presets.h"
#include "targets/target_limits.h"

namespace onnxc {
namespace {

constexpr std::string_view kMesaSuffix = "-mesa";

/// Turns a device name such as "Mali-G52 r1p0" into a model name such as "mali-g52-r1p0".
std::string to_model_name(std::string_view name) {
  constexpr size_t kLongestName = 64;
  std::string model;
  for (const unsigned char letter : name.substr(0, kLongestName)) {
    if (letter < 128 && std::isalnum(letter) != 0) {
      model += static_cast<char>(std::tolower(letter));
    } else if (!model.empty() && model.back() != '-') {
      model += '-';
    }
  }
  if (model.ends_with('-')) model.pop_back();
  return model.empty() ? "unnamed" : model;
}

/// Returns "g715" for "Mali-G715-Immortalis MC11" and for "Immortalis-G715", and "" for a device
/// that is no Mali.
std::string mali_product(std::string_view device_name) {
  const std::string name = to_model_name(device_name);
  if (!name.starts_with("mali-") && !name.starts_with("immortalis-")) return "";
  const size_t start = name.find('-') + 1;
  return name.substr(start, name.find('-', start) - start);
}

/// Returns the preset of a Mali product, or null if there is none.
const Preset* preset_of_product(std::string_view product) {
  // These aliases are Mesa's name for the T628, a code name that Arm's driver shows, and the
  // automotive G78.
  constexpr std::pair<std::string_view, std::string_view> kOtherNames[] = {
      {"t620", "t628"}, {"lodx", "g610"}, {"g78ae", "g78"}};
  for (const auto& [other, usual] : kOtherNames)
    if (product == other) product = usual;
  return find_preset("mali", product);
}

/// Returns the preset that an unknown Mali resembles most. Since the G710, a number's last two
/// digits tell the generation. Names of another form, such as "G1-Ultra", are newer than all of
/// these.
const Preset* preset_of_generation(std::string_view product) {
  int number = 0;
  std::from_chars(product.begin() + 1, product.end(), number);
  if (product.starts_with('t') && number > 0) return find_preset("mali", "t860");
  if (number >= 10 && number < 100) return find_preset("mali", "g78");
  const Preset* sibling = find_preset("mali", fmt::format("g7{}", number % 100));
  return number >= 100 && sibling != nullptr ? sibling : find_preset("mali", "g725");
}

/// Returns a preset's GPU with another number of cores, which then shows in its name.
Target with_cores(Target target, int cores) {
  if (cores != target.cores) target.model += fmt::format("x{}", cores);
  target.cores = cores;
  return target;
}

/// Returns the same Mali with the extensions and limits that Mesa 25.0 offers by default.
Target under_mesa(Target target) {
  target.model += kMesaSuffix;
  target.features.clear();
  if (!target.is_midgard()) target.features.emplace_back(kKhronosDotExtension);
  target.gpu->threads_per_block = target.is_midgard() ? 128 : 256;
  return target;
}

bool is_driven_by_mesa(const OpenClDevice& device) {
  return device.platform == "rusticl" || device.name.find("(Panfrost)") != std::string::npos;
}

Target with_limits_of(Target target, const OpenClDevice& device) {
  target.features.clear();
  for (const char* feature : kOpenClFeatures)
    if (std::ranges::count(device.extensions, feature) > 0) target.features.emplace_back(feature);
  Gpu& gpu = *target.gpu;
  gpu.has_shared_memory = gpu.has_shared_memory && device.has_local_memory;
  gpu.threads_per_block = std::clamp<int64_t>(device.largest_work_group, 1, 1024);
  gpu.shared_bytes_per_block = std::clamp<int64_t>(device.local_bytes, kLeastLocalMemory, 48 << 10);
  return target;
}

}  // namespace

Target opencl_target(std::string_view kind, const OpenClDevice& device) {
  const int cores = std::max(device.compute_units, 1);
  const Preset* like = find_preset("opencl", device.is_gpu ? "" : "cpu");
  if (const std::string product = mali_product(device.name); !product.empty()) {
    const Preset* known = preset_of_product(product);
    if (known != nullptr && kind == known->target.kind) {
      const Target mali = with_cores(known->target, cores);
      return with_limits_of(is_driven_by_mesa(device) ? under_mesa(mali) : mali, device);
    }
    like = known != nullptr ? known : preset_of_generation(product);
  }
  Target target = like->target;
  target.kind = kind;
  target.model = fmt::format("{}-x{}", to_model_name(device.name), cores);
  target.cores = cores;
  return with_limits_of(target, device);
}

std::optional<Target> find_mali_model(std::string_view model) {
  const bool is_mesa = model.ends_with(kMesaSuffix);
  if (is_mesa) model.remove_suffix(kMesaSuffix.size());
  const std::string_view product = model.substr(0, model.rfind('x'));
  const Preset* preset = find_preset("mali", product);
  if (preset == nullptr || preset->target.model != product) return std::nullopt;
  Target target = preset->target;
  if (product != model) {
    uint16_t cores = 0;
    if (std::from_chars(product.end() + 1, model.end(), cores).ptr != model.end() || cores == 0)
      return std::nullopt;
    target = with_cores(target, cores);
  }
  return is_mesa ? under_mesa(target) : target;
}

std::string name_under_mesa(const Target& mali) {
  return mali.model.ends_with(kMesaSuffix) ? mali.name() : mali.name().append(kMesaSuffix);
}

Target with_driver_of(Target target, const Target& other) {
  target.features = other.features;
  target.gpu->threads_per_block = other.gpu->threads_per_block;
  target.gpu->shared_bytes_per_block = other.gpu->shared_bytes_per_block;
  return target;
}

bool is_mali(std::string_view device_name) { return !mali_product(device_name).empty(); }

}  // namespace onnxc
