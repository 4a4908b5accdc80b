onnxc_library(support PUBLIC fmt::fmt onnxc_runtime_support Threads::Threads)
