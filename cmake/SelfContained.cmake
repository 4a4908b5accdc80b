# The target `self-contained` links onnxc once more, for machines that have none of its libraries.
# It takes LLVM from its archives, which gives a fraction of libLLVM's size and none of that one's
# own dependencies. The few other libraries are installed with it, in lib/onnxc.

# LLD and LLVM initialise every architecture and plug-in that they were built with. Empty
# initialisers keep those that onnxc never uses out of the program.
set(unused_architectures ${LLVM_TARGETS_TO_BUILD})
list(REMOVE_ITEM unused_architectures AArch64 ARM NVPTX X86)
list(TRANSFORM unused_architectures REPLACE "^(.+)$" "LEAVE_OUT(\\1)")
list(JOIN unused_architectures "\n" unused_architectures)
configure_file(cmake/unused_llvm.cpp.in self-contained/unused_llvm.cpp @ONLY)

add_executable(self-contained EXCLUDE_FROM_ALL
  driver/cli/main.cpp ${PROJECT_BINARY_DIR}/self-contained/unused_llvm.cpp)
target_include_directories(self-contained SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(self-contained PRIVATE onnxc_driver)
# LLD takes archives in any order. Unlike a RUNPATH, an RPATH also serves the libraries' own needs.
target_link_options(self-contained PRIVATE -B${LLVM_TOOLS_BINARY_DIR} -fuse-ld=lld -s
  LINKER:--gc-sections,--as-needed,--disable-new-dtags)
set_target_properties(self-contained PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/self-contained
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH "$ORIGIN/../lib/onnxc"
  INSTALL_RPATH_USE_LINK_PATH OFF
  ONNXC_STATIC_LLVM ON)

# Which LLVM the back ends bring now depends on the program that links them.
file(GLOB llvm_archives ${LLVM_LIBRARY_DIR}/libLLVM*.a)
set(static_llvm $<TARGET_FILE:lldELF> $<TARGET_FILE:lldCommon> ${llvm_archives} z zstd)
set(shared_llvm lldELF lldCommon LLVM)
set(wants_static $<BOOL:$<TARGET_PROPERTY:ONNXC_STATIC_LLVM>>)
list(TRANSFORM static_llvm REPLACE "^(.+)$" "$<${wants_static}:\\1>")
list(TRANSFORM shared_llvm REPLACE "^(.+)$" "$<$<NOT:${wants_static}>:$<LINK_ONLY:\\1>>")
get_target_property(libraries onnxc_backends INTERFACE_LINK_LIBRARIES)
list(FILTER libraries EXCLUDE REGEX ":(lldELF|lldCommon|LLVM)>$")
set_property(TARGET onnxc_backends
  PROPERTY INTERFACE_LINK_LIBRARIES ${libraries} ${static_llvm} ${shared_llvm})

set(component COMPONENT self-contained EXCLUDE_FROM_ALL)
# It gets its name only now: with Ninja, a second file named onnxc takes over the target of that name.
install(PROGRAMS $<TARGET_FILE:self-contained> DESTINATION bin RENAME onnxc ${component})
install(CODE "set(program \"$<TARGET_FILE:self-contained>\")" ${component})
install(SCRIPT cmake/BundleLibraries.cmake ${component})

# The licences of what the programs hold, as Debian and zig ship them.
set(licences share/onnxc/licenses)
foreach(package libcli11 libeigen3 libfmt libjpeg62-turbo libonnx libpng libprotobuf libxxhash
                libzip libzstd llvm-19 nlohmann-json3 zlib1g)
  install(FILES /usr/share/doc/${package}-dev/copyright DESTINATION ${licences} RENAME ${package}.txt
          OPTIONAL ${component})
endforeach()
# Debian's libzip needs the first two, and `./dev package` links the third statically.
foreach(package libbz2-1.0 libssl3 libstdc++6)
  install(FILES /usr/share/doc/${package}/copyright DESTINATION ${licences} RENAME ${package}.txt
          OPTIONAL ${component})
endforeach()
install(FILES /usr/share/common-licenses/Apache-2.0 DESTINATION ${licences} OPTIONAL ${component})
if(ONNXC_ZIG)
  get_filename_component(zig_folder "${ONNXC_ZIG}" DIRECTORY)
  install(FILES "${zig_folder}/LICENSE" DESTINATION ${licences} RENAME zig.txt
          OPTIONAL ${component})
  install(FILES "${zig_folder}/lib/libc/glibc/LICENSES" DESTINATION ${licences} RENAME glibc.txt
          OPTIONAL ${component})
  foreach(name libcxx libcxxabi libunwind)
    install(FILES "${zig_folder}/lib/${name}/LICENSE.TXT" DESTINATION ${licences} RENAME ${name}.txt
            OPTIONAL ${component})
  endforeach()
endif()
