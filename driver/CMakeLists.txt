find_package(CLI11 REQUIRED)

onnxc_library(driver
  SOURCES
    build_artifact.cpp files.cpp loaded_model.cpp npy.cpp pipeline.cpp resolve_target.cpp
    stage_log.cpp tensor_info.cpp weight_file.cpp
    cli/command_line.cpp cli/commands.cpp cli/flag_values.cpp cli/input_files.cpp
  PUBLIC onnxc_ir onnxc_frontend onnxc_passes onnxc_backends onnxc_tuner
  PRIVATE CLI11::CLI11)

add_executable(onnxc cli/main.cpp)
target_link_libraries(onnxc PRIVATE onnxc_driver)
onnxc_warnings(onnxc)
add_dependencies(onnxc onnxc-runner)
