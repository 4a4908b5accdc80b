find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)
find_package(LLD REQUIRED CONFIG HINTS ${LLVM_LIBRARY_DIR}/cmake/lld)

onnxc_library(backends
  SOURCES
    anchor.cpp armv7_helpers.cpp operation_count.cpp presets.cpp reduction.cpp task_access.cpp
    templates.cpp temporary_folder.cpp vector_math.cpp weight_matrices.cpp winograd.cpp
    cpu/channelwise.cpp cpu/cost_model.cpp cpu/direct_conv.cpp cpu/generic.cpp cpu/matmul.cpp
    cpu/planar_conv.cpp cpu/pointwise_conv.cpp cpu/register_tile.cpp cpu/tiled_product.cpp
    cpu/tiling.cpp cpu/weight_panels.cpp cpu/window_sweep.cpp
    gpu/channelwise.cpp gpu/direct_conv.cpp gpu/generic.cpp gpu/launch_cost.cpp
    gpu/matrix_vector.cpp gpu/product.cpp gpu/row_reduction.cpp gpu/threads.cpp
    gpu/tiled_product.cpp gpu/tiled_templates.cpp gpu/winograd_conv.cpp
    llvm/entry_points.cpp llvm/expr_emitter.cpp llvm/link.cpp llvm/module.cpp
    llvm/statement_emitter.cpp
  PUBLIC onnxc_ir Threads::Threads
  PRIVATE nlohmann_json::nlohmann_json lldELF lldCommon LLVM)
target_include_directories(onnxc_backends SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})

# The presets become a string literal, so that the compiler needs no file beside it.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS targets.json)
file(READ targets.json presets)
file(CONFIGURE OUTPUT targets_json.inc CONTENT "R\"json(@presets@)json\"\n" @ONLY)
target_include_directories(onnxc_backends PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
