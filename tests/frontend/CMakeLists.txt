find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED)
find_path(ONNXC_ONNX_TEST_DATA node/test_relu/model.onnx REQUIRED
  PATHS /usr/share /usr/local/share PATH_SUFFIXES libonnx-testdata/data
  DOC "ONNX's own test cases (Debian's libonnx-testdata)")

add_executable(frontend_tests
  conformance_test.cpp import_test.cpp operators_test.cpp refusals_test.cpp text_model.cpp)
target_link_libraries(frontend_tests PRIVATE onnxc_frontend onnx GTest::gmock GTest::gtest_main)
target_compile_definitions(frontend_tests PRIVATE
  ONNX_TEST_DATA="${ONNXC_ONNX_TEST_DATA}"
  OPERATORS_MANUAL="${CMAKE_CURRENT_SOURCE_DIR}/../../docs/operators.md")
gtest_discover_tests(frontend_tests)
