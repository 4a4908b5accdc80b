find_package(GTest REQUIRED CONFIG)
include(GoogleTest)

add_subdirectory(cuda_sim)
add_subdirectory(frontend)
add_subdirectory(runtime)

set(ONNXC_PTXAS "" CACHE FILEPATH "A ptxas from before CUDA 13, which knows every preset")

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  support/*.cpp ir/*.cpp passes/*.cpp backends/*.cpp tuner/*.cpp driver/*.cpp)
add_executable(compiler_tests ${sources})
onnxc_batch(compiler_tests)
target_link_libraries(compiler_tests PRIVATE onnxc_driver GTest::gmock GTest::gtest_main)
target_include_directories(compiler_tests PRIVATE ${PROJECT_SOURCE_DIR})
# Optimising the tests' own code would double their build time for nothing.
target_compile_options(compiler_tests PRIVATE -O0)
target_compile_definitions(compiler_tests PRIVATE
  SOURCE_FOLDER="${PROJECT_SOURCE_DIR}"
  BUILD_FOLDER="${PROJECT_BINARY_DIR}"
  PTXAS_PATH="${ONNXC_PTXAS}"
  EXAMPLE_PATH="$<TARGET_FILE:run_model_example>")
set_target_properties(compiler_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(compiler_tests cuda_sim onnxc run_model_example)
gtest_discover_tests(compiler_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 900)
