# Runs while installing. Copies the shared libraries that `program` needs into lib/onnxc, but for
# those of C and C++ themselves.
file(GET_RUNTIME_DEPENDENCIES
  EXECUTABLES "${program}"
  RESOLVED_DEPENDENCIES_VAR libraries
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+)\\.so")
foreach(library IN LISTS libraries)
  # One file under the name that the loader asks for, since a wheel cannot hold links.
  get_filename_component(name "${library}" NAME)
  get_filename_component(file "${library}" REALPATH)
  file(INSTALL "${file}" DESTINATION "${CMAKE_INSTALL_PREFIX}/lib/onnxc" RENAME "${name}")
endforeach()
