find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED)

onnxc_library(frontend
  SOURCES
    axes.cpp file_kind.cpp import.cpp input_types.cpp known_values.cpp messages.cpp
    op_context.cpp operators.cpp read_model.cpp schedule.cpp stored_tensor.cpp windows.cpp
    ops/activations.cpp ops/arithmetic.cpp ops/convolution.cpp ops/formulas.cpp ops/gathers.cpp
    ops/matrices.cpp ops/movement.cpp ops/norms.cpp ops/pooling.cpp ops/reductions.cpp
    ops/resize.cpp ops/shapes.cpp
  PUBLIC onnxc_ir
  PRIVATE onnx_proto)
