# Cross-builds onnxc-runner for boards: `boards` makes all, `board-aarch64` and the like make one.
# Zig is the cross compiler because it can target glibc 2.17 and links its C++ library statically,
# so the result starts on any board's Linux. Include this after add_subdirectory(runtime).

set(ONNXC_ZIG "" CACHE FILEPATH "The zig program, which cross-builds the boards' runners")
if(NOT ONNXC_ZIG)
  message(STATUS "ONNXC_ZIG is not set, so there is no `boards` target")
  return()
endif()

# Makes ${PROJECT_BINARY_DIR}/boards/NAME/onnxc-runner. Further arguments go to the compiler.
function(onnxc_add_board name)
  get_target_property(runtime_folder onnxc-runner SOURCE_DIR)
  get_target_property(parts onnxc-runner LINK_LIBRARIES)
  list(FILTER parts INCLUDE REGEX "_objects$")
  set(sources "")
  foreach(part IN LISTS parts)
    get_target_property(part_sources ${part} SOURCES)
    list(APPEND sources ${part_sources})
  endforeach()
  list(TRANSFORM sources PREPEND "${runtime_folder}/")
  file(GLOB_RECURSE headers "${runtime_folder}/*.h")

  # Zig caches each object and compiles in parallel, so one command for all sources is incremental.
  set(runner "${PROJECT_BINARY_DIR}/boards/${name}/onnxc-runner")
  add_custom_command(
    OUTPUT "${runner}"
    COMMAND "${CMAKE_COMMAND}" -E make_directory "${PROJECT_BINARY_DIR}/boards/${name}"
    COMMAND "${ONNXC_ZIG}" c++ ${ARGN} -std=c++17 -O2 -s -DNDEBUG -D_FILE_OFFSET_BITS=64
            -ffunction-sections -fdata-sections -Wl,--gc-sections
            -I "${PROJECT_SOURCE_DIR}" -isystem "${board_include_folder}" ${sources} -o "${runner}"
    DEPENDS ${sources} ${headers}
    COMMENT "Building the ${name} runner"
    VERBATIM)
  add_custom_target(board-${name} DEPENDS "${runner}")
  add_dependencies(boards board-${name})
endfunction()

# The two header-only libraries get a folder to themselves: theirs also holds this machine's libc.
set(board_include_folder "${PROJECT_BINARY_DIR}/board-include")
file(COPY "${ONNXC_JSON_INCLUDE_DIR}/nlohmann" "${ONNXC_XXHASH_INCLUDE_DIR}/xxhash.h"
     DESTINATION "${board_include_folder}")

add_custom_target(boards)
onnxc_add_board(aarch64 -target aarch64-linux-gnu.2.17)
onnxc_add_board(armv7 -target arm-linux-gnueabihf.2.17)
onnxc_add_board(armv7-softfp -target arm-linux-gnueabi.2.17)
onnxc_add_board(x86-64 -target x86_64-linux-gnu.2.17)
