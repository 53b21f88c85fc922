# find_package(npu) gives the target npu::npu: the C library that runs .npu files.
if(NOT TARGET npu::npu)
  get_filename_component(npu_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(npu::npu SHARED IMPORTED)
  set_target_properties(npu::npu PROPERTIES IMPORTED_LOCATION "${npu_prefix}/lib/libnpu.so" IMPORTED_SONAME libnpu.so
                                            INTERFACE_INCLUDE_DIRECTORIES "${npu_prefix}/include")
  unset(npu_prefix)
endif()
