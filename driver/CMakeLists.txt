find_package(CLI11 REQUIRED)

onnxc_library(driver
  EXCEPT cli/main.cpp
  PUBLIC onnxc_ir onnxc_frontend onnxc_passes onnxc_backends onnxc_tuner
  PRIVATE CLI11::CLI11)

add_executable(onnxc cli/main.cpp)
target_link_libraries(onnxc PRIVATE onnxc_driver)
onnxc_warnings(onnxc)
add_dependencies(onnxc onnxc-runner)
