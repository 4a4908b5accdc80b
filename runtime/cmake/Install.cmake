# Installs the runtime with its CMake package and pkg-config file. None names the prefix, so an
# installation can be moved. onnxc and its Python package find these folders by name.

# SOVERSION changes only if a program built against an earlier release would break.
set_target_properties(onnxc_runtime PROPERTIES EXPORT_NAME runtime SOVERSION 1)
# The archive holds its object libraries, so its users need only the system's.
set(system_libraries stdc++ m pthread ${CMAKE_DL_LIBS})
set_target_properties(onnxc_runtime_static PROPERTIES
  EXPORT_NAME runtime_static
  INTERFACE_LINK_LIBRARIES "${system_libraries}")
# A project that takes the runtime by add_subdirectory uses the same names.
add_library(onnxc::runtime ALIAS onnxc_runtime)
add_library(onnxc::runtime_static ALIAS onnxc_runtime_static)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(onnxcConfigVersion.cmake COMPATIBILITY SameMajorVersion)
list(JOIN system_libraries " -l" system_flags)
configure_file(cmake/onnxc.pc.in onnxc.pc @ONLY)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME runtime)
install(TARGETS onnxc-runner DESTINATION bin)
install(TARGETS onnxc_runtime onnxc_runtime_static EXPORT onnxc DESTINATION lib
        INCLUDES DESTINATION include)
install(DIRECTORY include/onnxc DESTINATION include)
install(EXPORT onnxc NAMESPACE onnxc:: FILE onnxcConfig.cmake DESTINATION lib/cmake/onnxc)
install(FILES "${PROJECT_BINARY_DIR}/onnxcConfigVersion.cmake" DESTINATION lib/cmake/onnxc)
install(FILES "${PROJECT_BINARY_DIR}/onnxc.pc" DESTINATION lib/pkgconfig)
