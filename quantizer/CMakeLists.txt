onnxc_library(quantizer PUBLIC onnxc_ir onnxc_passes PRIVATE Eigen3::Eigen nlohmann_json::nlohmann_json)
# Eigen would otherwise block its sums by this machine's caches, and round differently on the next.
target_compile_definitions(onnxc_quantizer PRIVATE EIGEN_NO_CPUID)
# Eigen relies on inlining, in every kind of build.
target_compile_options(onnxc_quantizer PRIVATE -O2)
