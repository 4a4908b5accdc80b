# onnxc_library(FOLDER SOURCES ... [PUBLIC ...] [PRIVATE ...]) makes the library onnxc_FOLDER.
#
# A library sees the headers of its own folder and of the libraries that it links, and no others,
# so the compiler enforces which folder may use which.
function(onnxc_library folder)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "SOURCES;PUBLIC;PRIVATE")
  add_library(onnxc_${folder} STATIC ${ARG_SOURCES})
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
