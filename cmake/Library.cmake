# onnxc_library(FOLDER [EXCEPT ...] [PUBLIC ...] [PRIVATE ...]) makes the library onnxc_FOLDER of
# the folder's sources.
#
# A library sees the headers of its own folder and of the libraries that it links, and no others,
# so the compiler enforces which folder may use which.
function(onnxc_library folder)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "EXCEPT;PUBLIC;PRIVATE")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
  list(REMOVE_ITEM sources ${ARG_EXCEPT})
  add_library(onnxc_${folder} STATIC ${sources})
  onnxc_batch(onnxc_${folder})
  target_link_libraries(onnxc_${folder} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
  onnxc_warnings(onnxc_${folder})

  set(include_root ${PROJECT_BINARY_DIR}/include/${folder})
  file(MAKE_DIRECTORY ${include_root})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${include_root}/${folder} SYMBOLIC)
  target_include_directories(onnxc_${folder} PUBLIC ${include_root})
endfunction()

function(onnxc_warnings target)
  # Designated initialisers leave the other members at their defaults on purpose.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers
                                           $<$<BOOL:${ONNXC_WERROR}>:-Werror>)
endfunction()

# With ONNXC_BATCH, compiles the target's sources several at a time, by folder. The standard
# library's headers are most of a file's cost, so this more than halves a build.
function(onnxc_batch target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${ONNXC_BATCH} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source IN LISTS sources)
    # A batch depends on names alone, so that a new file does not reshuffle the others.
    get_filename_component(folder ${source} DIRECTORY)
    get_filename_component(name ${source} NAME)
    string(COMPARE LESS ${name} "n" is_first_half)
    string(MAKE_C_IDENTIFIER "${folder}_${is_first_half}" batch)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${batch})
  endforeach()
endfunction()
