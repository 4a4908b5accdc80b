find_program(ONNXC_PYTHON python3 HINTS ${PROJECT_BINARY_DIR}/venv/bin REQUIRED
             DOC "A Python with numpy, for the tests")

set(suites Python Ort OrtCache OrtLauncher Interface Readme Releases)
# That suite checks which libraries the products need, and a sanitizer adds one.
if(NOT ONNXC_SANITIZERS)
  list(APPEND suites Installation)
  set_target_properties(self-contained PROPERTIES EXCLUDE_FROM_ALL OFF)
endif()
foreach(suite IN LISTS suites)
  string(REGEX REPLACE "(.)([A-Z])" "\\1_\\2" name ${suite})
  string(TOLOWER ${name} name)
  add_test(NAME Packaging.${suite} COMMAND ${ONNXC_PYTHON} -B -m unittest -v ${name}_test
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(Packaging.${suite} PROPERTIES
    TIMEOUT 900
    ENVIRONMENT "BUILD_FOLDER=${PROJECT_BINARY_DIR};CMAKE=${CMAKE_COMMAND};CMAKE_GENERATOR=${CMAKE_GENERATOR}")
endforeach()
if(ONNXC_ASAN_LIBRARY AND ONNXC_SANITIZERS MATCHES address)
  # ASan must see every allocation and the C++ library from the start, and Python never frees all.
  set_property(TEST Packaging.Python Packaging.Ort Packaging.OrtCache Packaging.OrtLauncher
               APPEND PROPERTY ENVIRONMENT
    "LD_PRELOAD=${ONNXC_ASAN_LIBRARY} libstdc++.so.6" LSAN_OPTIONS=detect_leaks=0)
endif()

add_executable(wrapper_tests wrapper_test.cpp)
target_link_libraries(wrapper_tests PRIVATE onnxc::runtime GTest::gmock GTest::gtest_main)
# Optimising the tests' own code would double their build time for nothing.
target_compile_options(wrapper_tests PRIVATE -O0)
onnxc_warnings(wrapper_tests)
target_compile_definitions(wrapper_tests PRIVATE
  ARTIFACT_PATH="${CMAKE_CURRENT_BINARY_DIR}/fire.tar"
  OPEN_ARTIFACT_PATH="${CMAKE_CURRENT_BINARY_DIR}/open.tar"
  STATEFUL_ARTIFACT_PATH="${CMAKE_CURRENT_BINARY_DIR}/stateful.tar")
set_target_properties(wrapper_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_test(NAME Packaging.CompileForWrapper
         COMMAND onnxc ${PROJECT_SOURCE_DIR}/models/tiny/fire_op17.onnx -o fire.tar)
add_test(NAME Packaging.CompileOpenForWrapper
         COMMAND onnxc ${PROJECT_SOURCE_DIR}/models/tiny/basic_op20_batch.onnx --dim batch=1..4 -o open.tar)
# The image becomes a state that replaces itself.
add_test(NAME Packaging.CompileStatefulForWrapper
         COMMAND onnxc ${PROJECT_SOURCE_DIR}/models/tiny/fire_op17.onnx --outputs output,input
                 --state input=input -o stateful.tar)
add_test(NAME Packaging.Wrapper COMMAND wrapper_tests)
set_tests_properties(
  Packaging.CompileForWrapper Packaging.CompileOpenForWrapper Packaging.CompileStatefulForWrapper
  PROPERTIES FIXTURES_SETUP wrapper_artifact)
set_tests_properties(Packaging.Wrapper PROPERTIES FIXTURES_REQUIRED wrapper_artifact)
