set(isa ${PROJECT_SOURCE_DIR}/device_model/isa)
set(sized_instructions ${PROJECT_BINARY_DIR}/generated/compiler/ir/instructions.gen.h)
add_custom_command(
  OUTPUT ${sized_instructions}
  COMMAND Python::Interpreter ${isa}/generate.py --compiler-header ${sized_instructions}
  DEPENDS ${isa}/generate.py ${isa}/isa.toml
  COMMENT "Expanding the ISA table for the compiler")

file(GLOB_RECURSE compiler_sources CONFIGURE_DEPENDS *.cpp)
add_library(npu_compiler STATIC ${compiler_sources} ${sized_instructions})
target_link_libraries(npu_compiler PUBLIC npu_isa)

# Lowerings run once for each shape, and are most of the library's build time.
file(GLOB lowering_sources CONFIGURE_DEPENDS lower/*.cpp)
set_source_files_properties(${lowering_sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Og>)
