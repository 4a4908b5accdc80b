# Cross-builds onnxc-runner and libonnxc_runtime.so for boards: `boards` makes all, `board-aarch64`
# and the like make one. Zig is the cross compiler because it can target glibc 2.17 and links its
# C++ library statically, so the results start on any board's Linux. Include this after
# add_subdirectory(runtime).

set(ONNXC_ZIG "" CACHE FILEPATH "The zig program, which cross-builds the boards' runners")
if(NOT ONNXC_ZIG)
  message(STATUS "ONNXC_ZIG is not set, so there is no `boards` target")
  return()
endif()

get_target_property(runtime_folder onnxc-runner SOURCE_DIR)
file(GLOB_RECURSE runtime_files "${runtime_folder}/*.h" "${runtime_folder}/*.cpp")
set(batch_folder "${PROJECT_BINARY_DIR}/board-objects")

# Sets `result` to the batches of a native product, and writes them. A batch includes one object
# library's sources from one folder: alone, each would spend most of its time on standard headers.
function(onnxc_board_batches product result)
  get_target_property(parts ${product} LINK_LIBRARIES)
  list(FILTER parts INCLUDE REGEX "_objects$")
  set(batches "")
  foreach(part IN LISTS parts)
    get_target_property(sources ${part} SOURCES)
    foreach(source IN LISTS sources)
      get_filename_component(source_folder "${source}" DIRECTORY)
      string(REGEX REPLACE "onnxc_(.*)_objects" "\\1_${source_folder}" batch ${part})
      list(APPEND batches ${batch})
      string(APPEND text_of_${batch} "#include \"runtime/${source}\"\n")
    endforeach()
  endforeach()
  list(APPEND batches no_demangler)
  set(text_of_no_demangler "#include \"runtime/support/no_demangler.cpp\"\n")
  list(REMOVE_DUPLICATES batches)
  foreach(batch IN LISTS batches)
    file(CONFIGURE OUTPUT "${batch_folder}/${batch}.cpp" CONTENT "${text_of_${batch}}")
  endforeach()
  set(${result} ${batches} PARENT_SCOPE)
endfunction()

# Links the objects of `batches` into `folder`/`file`. Further arguments go to the linker.
function(onnxc_link_for_board file batches)
  list(TRANSFORM batches REPLACE "^(.+)$" "${batch_folder}/\\1.${name}.o" OUTPUT_VARIABLE objects)
  add_custom_command(
    OUTPUT "${folder}/${file}"
    COMMAND "${CMAKE_COMMAND}" -E make_directory "${folder}"
    COMMAND ${compiler} -O2 -Wl,--gc-sections ${ARGN} ${objects} -o "${folder}/${file}"
    DEPENDS ${objects} "${runtime_folder}/exports.map"
    COMMENT "Linking boards/${name}/${file}"
    VERBATIM)
endfunction()

# Fills ${PROJECT_BINARY_DIR}/boards/NAME. Each source is compiled once for both products.
function(onnxc_add_board name triple)
  set(compiler "${ONNXC_ZIG}" c++ -target ${triple}.2.17 -s)
  set(folder "${PROJECT_BINARY_DIR}/boards/${name}")
  set(batches ${runner_batches} ${library_batches})
  list(REMOVE_DUPLICATES batches)

  # Zig has a cache of its own, so a batch whose files did not change costs almost nothing.
  foreach(batch IN LISTS batches)
    # Speed matters only in the thread pool and the checksums.
    set(optimization -Os)
    if(batch MATCHES "^(execution_cpu|support_support)$")
      set(optimization -O2)
    endif()
    set(object "${batch_folder}/${batch}.${name}.o")
    add_custom_command(
      OUTPUT "${object}"
      COMMAND ${compiler} ${optimization} -std=c++17 -DNDEBUG -D_FILE_OFFSET_BITS=64 -fPIC
              -fvisibility=hidden -ffunction-sections -fdata-sections -I "${PROJECT_SOURCE_DIR}"
              -I "${runtime_folder}/include" -isystem "${board_include_folder}"
              -c "${batch_folder}/${batch}.cpp" -o "${object}"
      DEPENDS "${batch_folder}/${batch}.cpp" ${runtime_files}
      COMMENT "Building ${batch} for ${name}"
      VERBATIM)
  endforeach()

  onnxc_link_for_board(onnxc-runner "${runner_batches}")
  onnxc_link_for_board(libonnxc_runtime.so "${library_batches}" -shared -Wl,-z,defs
    -Wl,-soname,libonnxc_runtime.so "-Wl,--version-script=${runtime_folder}/exports.map")
  add_custom_target(board-${name} DEPENDS "${folder}/onnxc-runner" "${folder}/libonnxc_runtime.so")
  add_dependencies(boards board-${name})
endfunction()

# The two header-only libraries get a folder to themselves: theirs also holds this machine's libc.
set(board_include_folder "${PROJECT_BINARY_DIR}/board-include")
file(COPY "${ONNXC_JSON_INCLUDE_DIR}/nlohmann" "${ONNXC_XXHASH_INCLUDE_DIR}/xxhash.h"
     DESTINATION "${board_include_folder}")

onnxc_board_batches(onnxc-runner runner_batches)
onnxc_board_batches(onnxc_runtime library_batches)
add_custom_target(boards)
onnxc_add_board(aarch64 aarch64-linux-gnu)
onnxc_add_board(armv7 arm-linux-gnueabihf)
onnxc_add_board(armv7-softfp arm-linux-gnueabi)
onnxc_add_board(x86-64 x86_64-linux-gnu)
