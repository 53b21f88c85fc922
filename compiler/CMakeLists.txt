file(GLOB_RECURSE compiler_sources CONFIGURE_DEPENDS *.cpp)
add_library(npu_compiler STATIC ${compiler_sources})
target_link_libraries(npu_compiler PUBLIC npu_isa)
