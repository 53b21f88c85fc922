file(GLOB runtime_sources CONFIGURE_DEPENDS runtime/*.cpp)
add_library(npu_runtime STATIC ${runtime_sources})
target_link_libraries(npu_runtime PUBLIC npu_device)

if(NPU_BUILD_EXTENSION)
  include(${PROJECT_SOURCE_DIR}/cmake/extension.cmake)
endif()
