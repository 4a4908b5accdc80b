#include "targets/cuda_targets.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "targets/presets.h"

namespace onnxc {
namespace {

struct CudaName {
  uint16_t capability = 0;
  uint16_t cores = 0;  ///< The count is 0 if the name gives none.
};

/// Parses a name such as `sm_75` or `sm_75x68`.
std::optional<CudaName> parse_cuda_name(std::string_view model) {
  if (!model.starts_with("sm_")) return std::nullopt;
  CudaName name;
  const char* rest = std::from_chars(model.begin() + 3, model.end(), name.capability).ptr;
  if (rest != model.end() && *rest == 'x') {
    rest = std::from_chars(rest + 1, model.end(), name.cores).ptr;
    // The count stays 0 if the number is missing or too large.
    if (name.cores == 0) return std::nullopt;
  }
  return rest == model.end() ? std::optional(name) : std::nullopt;
}

/// Returns the newest preset with a plain name, such as `sm_90`, whose code a GPU of `capability`
/// runs.
const Target* generation_of(int capability) {
  for (; capability > 0; --capability)
    if (const Preset* preset = find_preset("cuda", fmt::format("sm_{}", capability)))
      return &preset->target;
  return nullptr;
}

/// Returns the smallest preset of that compute capability with at least `cores`, or else the
/// largest: a card without a preset is mostly a larger one's chip with some cores turned off.
const Target* most_similar_card(int capability, int cores) {
  const auto distance = [&](const Target& card) {
    return std::pair(card.cores < cores, std::abs(card.cores - cores));
  };
  const Target* best = nullptr;
  for (const Preset& preset : presets())
    if (named_capability(preset.target) == capability &&
        (best == nullptr || distance(preset.target) < distance(*best)))
      best = &preset.target;
  return best;
}

}  // namespace

std::optional<Target> cuda_target(int compute_capability, int cores) {
  const Target* generation = generation_of(compute_capability);
  if (generation == nullptr) return std::nullopt;
  if (cores == 0) cores = generation->cores;
  const Target* card = most_similar_card(compute_capability, cores);
  Target target = card != nullptr ? *card : *generation;
  target.model = cores == generation->cores ? fmt::format("sm_{}", compute_capability)
                                            : fmt::format("sm_{}x{}", compute_capability, cores);
  // Bandwidth scales down with the cores, as a smaller card has a narrower bus. It does not scale
  // up beyond the largest known card's.
  target.gpu->gigabytes_per_second *= std::min(static_cast<double>(cores) / target.cores, 1.0);
  target.cores = cores;
  return target;
}

std::optional<Target> find_cuda_model(std::string_view model) {
  const std::optional<CudaName> name = parse_cuda_name(model);
  if (!name) return std::nullopt;
  // These compute capabilities exist, but have no preset. Any other number is more likely a typing
  // mistake, and a device or a log can still name such a GPU.
  constexpr std::array kWithoutPreset{88, 100, 101, 103, 110, 121};
  const bool exists = most_similar_card(name->capability, name->cores) != nullptr ||
                      std::ranges::count(kWithoutPreset, name->capability) > 0;
  return exists ? cuda_target(name->capability, name->cores) : std::nullopt;
}

int named_capability(const Target& target) {
  return parse_cuda_name(target.model).value_or(CudaName()).capability;
}

}  // namespace onnxc
