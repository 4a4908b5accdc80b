onnxc_library(passes
  SOURCES
    choose_layouts.cpp fold_batch_norm.cpp fold_constants.cpp fold_padding.cpp fuse_tasks.cpp
    make_views.cpp merge_common_subexpressions.cpp plan_memory.cpp remove_dead_code.cpp
  PUBLIC onnxc_ir)
