onnxc_library(tuner
  PUBLIC onnxc_backends onnxc_devices nlohmann_json::nlohmann_json)
