cmake_minimum_required(VERSION 3.18)
project(onnxc_runtime VERSION 0.1.0 LANGUAGES CXX)
option(ONNXC_WERROR "Treat warnings as errors" OFF)
add_library(onnxc_formats STATIC support/error.cpp support/checksum.cpp support/memory.cpp
  format/manifest.cpp format/manifest_json.cpp format/tar.cpp format/artifact.cpp
  protocol/channel.cpp protocol/messages.cpp)
set_target_properties(onnxc_formats PROPERTIES CXX_STANDARD 17)
target_include_directories(onnxc_formats PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_compile_options(onnxc_formats PRIVATE -Wall -Wextra)
