find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED)

onnxc_library(frontend
  PUBLIC onnxc_ir
  PRIVATE onnx_proto)
