file(GLOB pipeline_sources CONFIGURE_DEPENDS *.cpp plan/*.cpp)
add_library(npu_compiler STATIC ${pipeline_sources})
compile_by_folder(npu_compiler)
target_link_libraries(npu_compiler PUBLIC npu_isa)

foreach(folder ir ops passes model onnx)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_library(npu_${folder} OBJECT ${sources})
  target_link_libraries(npu_${folder} PRIVATE npu_isa)
  compile_by_folder(npu_${folder})
  target_sources(npu_compiler PRIVATE $<TARGET_OBJECTS:npu_${folder}>)
endforeach()

# The schemas are compiled in, so that a front end needs no file.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS model/schemas.txt)
file(READ model/schemas.txt schemas)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/compiler/model/schemas.gen.h @ONLY CONTENT [[
// Generated from compiler/model/schemas.txt.
#pragma once
namespace npu::model {
inline constexpr const char* kSchemas = R"table(@schemas@)table";
}
]])
target_link_libraries(npu_model PRIVATE nlohmann_json::nlohmann_json)

# Lowerings run once for each shape, and are most of the library's build time.
target_compile_options(npu_ops PRIVATE $<$<CONFIG:Release>:-Og>)
target_compile_options(npu_onnx PRIVATE $<$<CONFIG:Release>:-Og>)
