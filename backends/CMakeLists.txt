find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)
find_package(LLD REQUIRED CONFIG HINTS ${LLVM_LIBRARY_DIR}/cmake/lld)

onnxc_library(backends
  PUBLIC onnxc_ir
  PRIVATE lldELF lldCommon LLVM)
target_include_directories(onnxc_backends SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
