find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED)

add_library(fuzz_targets OBJECT
  data_targets.cpp flags_target.cpp log_target.cpp onnx_target.cpp runtime_targets.cpp
  ../frontend/text_model.cpp ../runtime/fixtures.cpp ../runtime/plan_fixture.cpp)
target_link_libraries(fuzz_targets PUBLIC onnxc_driver onnx nlohmann_json::nlohmann_json GTest::gmock
                      ${ONNXC_ZIP_LIBRARY} JPEG::JPEG PNG::PNG)
target_include_directories(fuzz_targets SYSTEM PRIVATE ${ONNXC_ZIP_INCLUDE_DIR})
target_include_directories(fuzz_targets PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_options(fuzz_targets PUBLIC -O0)
target_compile_definitions(fuzz_targets PRIVATE
  ONNX_TEST_DATA="${ONNXC_ONNX_TEST_DATA}"
  PTX_PATH="${PROJECT_SOURCE_DIR}/tests/runtime/kernels.ptx"
  OPENCL_SOURCE_PATH="${PROJECT_SOURCE_DIR}/tests/runtime/kernels.cl"
  MODULE_FOLDER="${PROJECT_BINARY_DIR}/tests/runtime")
add_dependencies(fuzz_targets test_modules)
set(targets fuzz_targets onnxc_execution_objects onnxc_runner_objects)

add_executable(fuzz_tests fuzz_test.cpp)
target_link_libraries(fuzz_tests PRIVATE ${targets} GTest::gtest_main)
gtest_discover_tests(fuzz_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

# Only clang has libFuzzer. With another compiler this is left for clang-tidy to read.
add_executable(fuzzer EXCLUDE_FROM_ALL fuzzer.cpp)
target_link_libraries(fuzzer PRIVATE ${targets} -fsanitize=fuzzer)
set_target_properties(fuzz_tests fuzzer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
onnxc_guide_fuzzer(onnxc_driver onnxc_frontend onnxc_tuner onnxc_artifact_objects onnxc_command_objects
                   onnxc_execution_objects onnxc_protocol_objects onnxc_runner_objects
                   onnxc_support_objects)
