onnxc_library(quantizer PUBLIC onnxc_ir onnxc_passes PRIVATE Eigen3::Eigen nlohmann_json::nlohmann_json)
