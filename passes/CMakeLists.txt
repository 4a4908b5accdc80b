onnxc_library(passes PUBLIC onnxc_ir)
