#include "driver/artifact/recorded_options.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace onnxc {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ExtentRange, min, max)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ImageFormat, width, height, mean, deviation, is_bgr)
// An older artifact lacks the later fields.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ImportOptions, dimensions, shapes, outputs, ranges,
                                                typical, constants, overrides, images)

std::string record_options(const ImportOptions& options, const Graph& imported, bool has_states) {
  const auto is_open = [&](const Port& input) { return !is_fixed(imported.shape(input.value)); };
  if (!has_states && options.constants.empty() && options.overrides.empty() &&
      options.images.empty() && std::ranges::none_of(imported.inputs, is_open))
    return "";
  return nlohmann::json(options).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

ImportOptions recorded_options(const std::string& text) {
  const auto unreadable = [] {
    return UserError(
        "this onnxc cannot read the flags that the artifact records; compile it again");
  };
  ImportOptions options;
  try {
    if (!text.empty()) options = nlohmann::json::parse(text).get<ImportOptions>();
  } catch (const nlohmann::json::exception&) {
    throw unreadable();
  }
  for (const auto& [name, format] : options.images)
    for (const int64_t side : {format.width, format.height})
      if (side < 1 || side > ImageFormat::kLongestSide) throw unreadable();
  return options;
}

}  // namespace onnxc
