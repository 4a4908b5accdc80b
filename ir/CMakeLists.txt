onnxc_library(ir PUBLIC onnxc_support)
# The tuner waits for the reference results, and their loops gain most from vectorising.
set_source_files_properties(evaluator.cpp PROPERTIES COMPILE_OPTIONS -O3)
