onnxc_library(tuner
  PUBLIC onnxc_ir onnxc_backends onnxc_formats
  PRIVATE nlohmann_json::nlohmann_json)
