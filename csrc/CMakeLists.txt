set(NPU_EXTENSION_DIR ${PROJECT_SOURCE_DIR}/torch_npu CACHE PATH "The package folder that receives the extension and sdk/")

file(GLOB_RECURSE runtime_sources CONFIGURE_DEPENDS runtime/*.cpp)
add_library(npu_runtime STATIC ${runtime_sources} sdk/runner/npy.cpp)
compile_by_folder(npu_runtime)
target_link_libraries(npu_runtime PUBLIC npu_device)

# What a deployed program needs, laid out as an installation prefix.
set(sdk ${NPU_EXTENSION_DIR}/sdk)
add_library(npu SHARED sdk/c_api.cpp)
add_executable(npu-run sdk/runner/draft.cpp sdk/runner/main.cpp)
foreach(target npu npu-run)
  target_link_libraries(${target} PRIVATE npu_runtime)
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${sdk}/lib RUNTIME_OUTPUT_DIRECTORY ${sdk}/bin)
endforeach()
# The device's threads run the library's code until the process ends.
target_link_options(npu PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
add_custom_target(npu_sdk ALL
  COMMAND ${CMAKE_COMMAND} -E copy_if_different ${CMAKE_CURRENT_SOURCE_DIR}/sdk/include/npu.h ${sdk}/include/npu.h
  COMMAND ${CMAKE_COMMAND} -E copy_if_different ${PROJECT_SOURCE_DIR}/cmake/npu-config.cmake
          ${sdk}/lib/cmake/npu/npu-config.cmake
  DEPENDS npu npu-run)

# `npu simulate` builds the RTL and the firmware on first use, so the package holds their sources.
file(GLOB hardware_sources CONFIGURE_DEPENDS riscv/*.[chS] riscv/*.ld
     ../device_model/rtl/chip/* ../device_model/rtl/verilator/*)
add_custom_target(npu_hardware
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${sdk}/hardware
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${PROJECT_BINARY_DIR}/generated/hardware ${sdk}/hardware
  COMMAND ${CMAKE_COMMAND} -E copy ${hardware_sources} ${sdk}/hardware
  DEPENDS npu_isa)

include(${PROJECT_SOURCE_DIR}/cmake/onnxruntime.cmake)
if(NPU_HAS_PROVIDER)
  add_subdirectory(ort)
endif()

if(NPU_BUILD_EXTENSION)
  include(${PROJECT_SOURCE_DIR}/cmake/extension.cmake)
  add_dependencies(npu_extension npu_sdk npu_hardware)
  target_link_libraries(npu_extension PRIVATE npu_rtl)
  set_source_files_properties(python/simulation_bindings.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  if(NPU_HAS_PROVIDER)
    target_link_libraries(npu_extension PRIVATE npu_provider)
  endif()
  # It needs no PyTorch, so it compiles much sooner alone.
  set_source_files_properties(python/tile_bindings.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  # Having a definition of its own also keeps it out of the folder's batch.
  set_source_files_properties(python/provider_bindings.cpp PROPERTIES
                              COMPILE_DEFINITIONS NPU_HAS_PROVIDER=$<BOOL:${NPU_HAS_PROVIDER}>)
endif()
