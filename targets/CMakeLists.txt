onnxc_library(targets
  PUBLIC onnxc_ir
  PRIVATE nlohmann_json::nlohmann_json)

# The presets become a string literal, so that the compiler needs no file beside it.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS targets.json)
file(READ targets.json presets)
file(CONFIGURE OUTPUT targets_json.inc CONTENT "R\"json(@presets@)json\"\n" @ONLY)
target_include_directories(onnxc_targets PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
