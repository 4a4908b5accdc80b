# Looks for everything that the compiler is built from, so that one message names all that is
# missing. Whoever runs `pip install` sees no other.

set(missing "")
# Notes `what` as missing if the find call before it left `found` false.
macro(onnxc_require found what debian_packages)
  if(NOT ${found})
    string(APPEND missing "  ${what}\n")
    string(APPEND missing_packages " ${debian_packages}")
  endif()
endmacro()

find_package(LLVM 19.1 QUIET CONFIG HINTS /usr/lib/llvm-19)
onnxc_require(LLVM_FOUND "LLVM 19" "llvm-19-dev zlib1g-dev libzstd-dev")
if(LLVM_FOUND)
  find_package(LLD QUIET CONFIG HINTS ${LLVM_LIBRARY_DIR}/cmake/lld)
endif()
onnxc_require(LLD_FOUND "LLD 19" "liblld-19-dev lld-19")
find_package(Protobuf QUIET)
onnxc_require(Protobuf_FOUND "Protocol Buffers" libprotobuf-dev)
if(Protobuf_FOUND)
  find_package(ONNX QUIET)
endif()
onnxc_require(ONNX_FOUND ONNX libonnx-dev)
find_package(fmt QUIET)
onnxc_require(fmt_FOUND "{fmt}" libfmt-dev)
find_package(CLI11 QUIET)
onnxc_require(CLI11_FOUND CLI11 libcli11-dev)
find_package(nlohmann_json QUIET)
onnxc_require(nlohmann_json_FOUND nlohmann/json nlohmann-json3-dev)
find_package(Eigen3 QUIET NO_MODULE)
onnxc_require(Eigen3_FOUND Eigen libeigen3-dev)
find_path(ONNXC_XXHASH_INCLUDE_DIR xxhash.h)
onnxc_require(ONNXC_XXHASH_INCLUDE_DIR xxHash libxxhash-dev)
find_library(ONNXC_ZIP_LIBRARY zip)
find_path(ONNXC_ZIP_INCLUDE_DIR zip.h)
onnxc_require(ONNXC_ZIP_INCLUDE_DIR libzip libzip-dev)
find_package(JPEG QUIET)
onnxc_require(JPEG_FOUND libjpeg-turbo libjpeg-dev)
find_package(PNG QUIET)
onnxc_require(PNG_FOUND libpng libpng-dev)
find_package(Threads REQUIRED)

if(missing)
  message(FATAL_ERROR
    "Building onnxc needs the development files of:\n${missing}"
    "On Debian 12, install them with:\n  apt-get install${missing_packages}\n"
    "Elsewhere, add their prefixes to CMAKE_PREFIX_PATH. onnxc's wheel and tarball need none of "
    "them; see docs/install.md.")
endif()

# pip brings zig as a Python package.
if(SKBUILD)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import ziglang; print(ziglang.__path__[0], end='/zig')"
    OUTPUT_VARIABLE zig COMMAND_ERROR_IS_FATAL ANY)
  set(ONNXC_ZIG "${zig}" CACHE FILEPATH "" FORCE)
endif()
