onnxc_library(devices PUBLIC onnxc_targets onnxc_formats)
