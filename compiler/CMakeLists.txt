file(GLOB_RECURSE compiler_sources CONFIGURE_DEPENDS *.cpp)
add_library(npu_compiler STATIC ${compiler_sources})
target_link_libraries(npu_compiler PUBLIC npu_isa)

# Lowerings run once for each shape, and are most of the library's build time.
file(GLOB lowering_sources CONFIGURE_DEPENDS lower/*.cpp)
set_source_files_properties(${lowering_sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Og>)
