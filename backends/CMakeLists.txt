find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)
find_package(LLD REQUIRED CONFIG HINTS ${LLVM_LIBRARY_DIR}/cmake/lld)

onnxc_library(backends
  PUBLIC onnxc_ir Threads::Threads
  PRIVATE nlohmann_json::nlohmann_json lldELF lldCommon LLVM)
target_include_directories(onnxc_backends SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})

# The presets become a string literal, so that the compiler needs no file beside it.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS targets.json)
file(READ targets.json presets)
file(CONFIGURE OUTPUT targets_json.inc CONTENT "R\"json(@presets@)json\"\n" @ONLY)
target_include_directories(onnxc_backends PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
