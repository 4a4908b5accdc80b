# cmake -S examples/minimal -B minimal -DCMAKE_PREFIX_PATH=PREFIX && cmake --build minimal
cmake_minimum_required(VERSION 3.10)
project(minimal LANGUAGES C CXX)
find_package(onnxc 0.1 REQUIRED)

add_executable(run_cpp run.cpp)
target_link_libraries(run_cpp PRIVATE onnxc::runtime)

add_executable(run_static run.c)
target_link_libraries(run_static PRIVATE onnxc::runtime_static)
