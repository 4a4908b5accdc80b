onnxc_library(ir
  SOURCES
    coordinates.cpp evaluator.cpp expr.cpp expr_node.cpp graph.cpp graph_builder.cpp
    index_algebra.cpp kernel.cpp kernel_builder.cpp print_expr.cpp print_graph.cpp print_kernel.cpp
    scalar.cpp scalar_evaluator.cpp task.cpp tensor.cpp type.cpp verify_graph.cpp verify_kernel.cpp
  PUBLIC fmt::fmt)
# The tuner waits for the reference results, and their loops gain most from vectorising.
set_source_files_properties(evaluator.cpp PROPERTIES COMPILE_OPTIONS -O3)
