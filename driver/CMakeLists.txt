find_package(CLI11 REQUIRED)

onnxc_library(driver
  EXCEPT cli/main.cpp
  PUBLIC onnxc_ir onnxc_frontend onnxc_passes onnxc_quantizer onnxc_backends onnxc_tuner
  PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json ${ONNXC_ZIP_LIBRARY} JPEG::JPEG PNG::PNG)
target_include_directories(onnxc_driver SYSTEM PRIVATE ${ONNXC_ZIP_INCLUDE_DIR})

# The parts of the profile's page become string literals.
foreach(part html css js)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS reports/profile_page.${part})
  file(READ reports/profile_page.${part} text)
  file(CONFIGURE OUTPUT profile_page_${part}.inc CONTENT "R\"page(@text@)page\"\n" @ONLY)
endforeach()
target_include_directories(onnxc_driver PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

add_executable(onnxc cli/main.cpp)
target_link_libraries(onnxc PRIVATE onnxc_driver)
onnxc_warnings(onnxc)
add_dependencies(onnxc onnxc-runner)
