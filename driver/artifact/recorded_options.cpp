#include "driver/artifact/recorded_options.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace onnxc {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ExtentRange, min, max)
// An older artifact lacks the later fields.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ImportOptions, dimensions, shapes, outputs, ranges,
                                                typical, constants, overrides)

std::string record_options(const ImportOptions& options, const Graph& imported, bool has_states) {
  const auto is_open = [&](const Port& input) { return !is_fixed(imported.shape(input.value)); };
  if (!has_states && options.constants.empty() && options.overrides.empty() &&
      std::ranges::none_of(imported.inputs, is_open))
    return "";
  return nlohmann::json(options).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

ImportOptions recorded_options(const std::string& text) {
  try {
    return nlohmann::json::parse(text).get<ImportOptions>();
  } catch (const nlohmann::json::exception&) {
    throw UserError("this onnxc cannot read the flags that the artifact records; compile it again");
  }
}

}  // namespace onnxc
