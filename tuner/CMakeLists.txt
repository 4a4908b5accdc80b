onnxc_library(tuner
  SOURCES
    child_process.cpp console.cpp device.cpp estimator.cpp interruption.cpp progress.cpp ptxas.cpp
    search.cpp select_configs.cpp task_bench.cpp test_problem.cpp tuner.cpp tuning_log.cpp
    workload.cpp
  PUBLIC onnxc_ir onnxc_backends onnxc_formats
  PRIVATE nlohmann_json::nlohmann_json)
