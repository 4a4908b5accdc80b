add_test(NAME Bench.GpuCheck COMMAND ${ONNXC_PYTHON} -B -m unittest -v gpu_check_test
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(Bench.GpuCheck PROPERTIES
  TIMEOUT 300
  ENVIRONMENT "BUILD_FOLDER=${PROJECT_BINARY_DIR};PYTHONPATH=${PROJECT_SOURCE_DIR}/bench/gpu")

add_test(NAME Bench.Operators COMMAND ${ONNXC_PYTHON} -B -m unittest -v operators_test
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
add_test(NAME Bench.Race COMMAND ${ONNXC_PYTHON} -B -m unittest -v race_test
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(Bench.Operators Bench.Race PROPERTIES
  TIMEOUT 120
  ENVIRONMENT "PYTHONPATH=${PROJECT_SOURCE_DIR}/bench;ONNXC_RUNTIME_LIBRARY=$<TARGET_FILE:onnxc_runtime>"
  ENVIRONMENT_MODIFICATION "PATH=path_list_prepend:$<TARGET_FILE_DIR:onnxc>")
if(ONNXC_ASAN_LIBRARY AND ONNXC_SANITIZERS MATCHES address)
  # These tests load the runtime into Python, as those of the package do.
  set_property(TEST Bench.Operators Bench.Race APPEND PROPERTY ENVIRONMENT
    "LD_PRELOAD=${ONNXC_ASAN_LIBRARY} libstdc++.so.6" LSAN_OPTIONS=detect_leaks=0)
endif()
