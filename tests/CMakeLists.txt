find_package(GTest REQUIRED CONFIG)
find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED)
include(GoogleTest)

add_subdirectory(cuda_sim)
add_subdirectory(frontend)
add_subdirectory(fuzz)
add_subdirectory(packaging)
add_subdirectory(runtime)
add_subdirectory(bench)  # After packaging, which finds Python.

set(ONNXC_PTXAS "" CACHE FILEPATH "A ptxas from before CUDA 13, which knows every preset")

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  support/*.cpp ir/*.cpp passes/*.cpp quantizer/*.cpp backends/*.cpp targets/*.cpp devices/*.cpp
  tuner/*.cpp driver/*.cpp)
add_executable(compiler_tests ${sources} frontend/text_model.cpp)
onnxc_batch(compiler_tests)
target_link_libraries(compiler_tests PRIVATE onnxc_driver onnx GTest::gmock GTest::gtest_main)
target_include_directories(compiler_tests PRIVATE ${PROJECT_SOURCE_DIR})
# Optimising the tests' own code would double their build time for nothing.
target_compile_options(compiler_tests PRIVATE -O0)
target_compile_definitions(compiler_tests PRIVATE
  SOURCE_FOLDER="${PROJECT_SOURCE_DIR}"
  BUILD_FOLDER="${PROJECT_BINARY_DIR}"
  CMAKE_PATH="${CMAKE_COMMAND}"
  PTXAS_PATH="${ONNXC_PTXAS}"
  EXAMPLE_PATH="$<TARGET_FILE:run_model_example>")
set_target_properties(compiler_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(compiler_tests
  cuda_sim onnxc onnxc_runtime onnxc_runtime_static opencl_mock run_model_example)
gtest_discover_tests(compiler_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 900)

# What the emulated boards need: their runners, and the CUDA stand-in for an aarch64 Jetson.
if(ONNXC_ZIG)
  set(simulator ${PROJECT_BINARY_DIR}/cuda-sim/aarch64/libcuda.so.1)
  file(GLOB simulator_files cuda_sim/*.cpp cuda_sim/*.h)
  list(FILTER simulator_files EXCLUDE REGEX "test[^/]*$")
  set(simulator_sources ${simulator_files})
  list(FILTER simulator_sources INCLUDE REGEX "\\.cpp$")
  # One batch, since each source alone would spend most of its time on standard headers.
  list(TRANSFORM simulator_sources REPLACE "^(.+)$" "#include \"\\1\"\n")
  string(JOIN "" batch_text ${simulator_sources})
  set(batch ${CMAKE_CURRENT_BINARY_DIR}/cuda_sim_batch.cpp)
  file(CONFIGURE OUTPUT ${batch} CONTENT "${batch_text}")
  # {fmt} gets a folder to itself, since its own also holds this machine's libc.
  find_path(ONNXC_FMT_INCLUDE_DIR fmt/core.h REQUIRED)
  set(fmt_folder ${CMAKE_CURRENT_BINARY_DIR}/fmt-for-boards)
  file(COPY ${ONNXC_FMT_INCLUDE_DIR}/fmt DESTINATION ${fmt_folder})
  add_custom_command(
    OUTPUT ${simulator}
    COMMAND ${CMAKE_COMMAND} -E make_directory ${PROJECT_BINARY_DIR}/cuda-sim/aarch64
    COMMAND ${ONNXC_ZIG} c++ -target aarch64-linux-gnu.2.17 -std=c++20 -O0 -fno-sanitize=all -s -w -shared -fPIC
            -fvisibility=hidden -fno-strict-aliasing -ffp-contract=off -DFMT_HEADER_ONLY
            -DFMT_CONSTEVAL= -I ${PROJECT_SOURCE_DIR} -isystem ${fmt_folder} -Wl,-z,nodelete
            ${batch} -o ${simulator}
    DEPENDS ${batch} ${simulator_files}
    COMMENT "Building the CUDA stand-in for aarch64"
    VERBATIM)
  add_custom_target(test-boards DEPENDS ${simulator})
  add_dependencies(test-boards board-aarch64 board-armv7 board-x86-64)
endif()
