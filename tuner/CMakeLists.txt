onnxc_library(tuner
  PUBLIC onnxc_backends onnxc_devices
  PRIVATE nlohmann_json::nlohmann_json)
