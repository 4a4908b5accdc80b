# ONNXC_SANITIZERS is what -fsanitize takes, such as address,undefined or thread. Any finding ends
# the process. Include this before the folders that it is to cover.

set(ONNXC_SANITIZERS "" CACHE STRING "The sanitizers to build with")
if(ONNXC_SANITIZERS)
  add_compile_options(-fsanitize=${ONNXC_SANITIZERS} -fno-sanitize-recover=all -O1 -g1
                      -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${ONNXC_SANITIZERS})
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    # This check reads a tag before each function that is called, and kernels have none.
    add_compile_options(-fno-sanitize=function)
    # A shared runtime can be loaded into Python, and lets the tests replace operator new. Those of
    # all sanitizers are in one folder.
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libclang_rt.asan-${CMAKE_SYSTEM_PROCESSOR}.so
                    OUTPUT_VARIABLE ONNXC_ASAN_LIBRARY OUTPUT_STRIP_TRAILING_WHITESPACE)
    get_filename_component(folder ${ONNXC_ASAN_LIBRARY} DIRECTORY)
    add_link_options(-shared-libsan LINKER:-rpath,${folder})
  endif()
endif()

# Lets libFuzzer see which branches of these targets an input takes. It slows them severalfold, so
# it is for parsers alone.
function(onnxc_guide_fuzzer)
  if(ONNXC_SANITIZERS MATCHES address AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    foreach(target IN LISTS ARGN)
      target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
    endforeach()
  endif()
endfunction()
