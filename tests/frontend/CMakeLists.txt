find_path(ONNXC_ONNX_TEST_DATA node/test_relu/model.onnx REQUIRED
  PATHS /usr/share /usr/local/share PATH_SUFFIXES libonnx-testdata/data
  DOC "ONNX's own test cases (Debian's libonnx-testdata)")

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
add_executable(frontend_tests ${sources})
onnxc_batch(frontend_tests)
# Optimising the tests' own code would double their build time for nothing.
target_compile_options(frontend_tests PRIVATE -O0)
target_link_libraries(frontend_tests PRIVATE onnxc_driver onnx GTest::gmock GTest::gtest_main)
target_compile_definitions(frontend_tests PRIVATE
  ONNX_TEST_DATA="${ONNXC_ONNX_TEST_DATA}"
  OPERATORS_MANUAL="${CMAKE_CURRENT_SOURCE_DIR}/../../docs/operators.md")
set_target_properties(frontend_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
gtest_discover_tests(frontend_tests)
