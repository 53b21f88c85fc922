set(generated ${PROJECT_BINARY_DIR}/generated)
set(isa ${generated}/device_model/isa)
# Everything that reads one of these links npu_isa, so they are all made here.
set(from_table
    device_model/isa/enums.gen.h device_model/isa/instructions.gen.h device_model/isa/validators.gen.cpp
    device_model/isa/dtype_names.gen.h device_model/isa/facts.gen.h device_model/engines/routines.gen.h
    device_model/timing/sweeps.gen.h compiler/ir/instructions.gen.h compiler/ir/ops.gen.h compiler/ir/selections.gen.h
    tests/device_model/samples.gen.h tests/device_model/approximations.gen.h)
list(TRANSFORM from_table PREPEND ${generated}/)
file(GLOB generator_sources CONFIGURE_DEPENDS isa/generator/*.py)
add_custom_command(
  OUTPUT ${from_table}
  COMMAND Python::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/isa/generate.py --sources ${generated}
  DEPENDS isa/generate.py isa/isa.toml ${generator_sources}
  COMMENT "Expanding the ISA table")

set(from_bus device_model/isa/faults.gen.h device_model/abi/bus.gen.h hardware/npu_bus.h hardware/npu_pkg.sv)
list(TRANSFORM from_bus PREPEND ${generated}/)
add_custom_command(
  OUTPUT ${from_bus}
  COMMAND Python::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/abi/generate.py --sources ${generated}
  DEPENDS abi/generate.py abi/bus.toml
  COMMENT "Expanding the bus table")

# All that the compiler may see of the device.
file(GLOB isa_sources CONFIGURE_DEPENDS isa/*.cpp program/*.cpp package/*.cpp)
add_library(npu_isa STATIC ${isa_sources} ${isa}/validators.gen.cpp ${isa}/faults.gen.h)
compile_by_folder(npu_isa)
# The linter leaves out generated files, which it could not do within a batch.
set_source_files_properties(${isa}/validators.gen.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(npu_isa PUBLIC ${PROJECT_SOURCE_DIR} ${generated})
target_include_directories(npu_isa SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})

# The targets that ship are compiled in, so that npu-run has them too.
file(GLOB target_files CONFIGURE_DEPENDS targets/*.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${target_files})
foreach(path ${target_files})
  cmake_path(GET path STEM name)
  file(READ ${path} json)
  string(APPEND builtin_targets "{\"${name}\", R\"json(${json})json\"},\n")
endforeach()
file(CONFIGURE OUTPUT ${generated}/device_model/targets/builtin.gen.h @ONLY CONTENT [[
// Generated from device_model/targets/*.json.
#pragma once
#include <utility>
namespace npu::targets {
inline constexpr std::pair<const char*, const char*> kBuiltin[]{
@builtin_targets@};
}
]])

file(GLOB timing_sources CONFIGURE_DEPENDS targets/*.cpp timing/*.cpp)
add_library(npu_timing STATIC ${timing_sources})
compile_by_folder(npu_timing)
target_link_libraries(npu_timing PUBLIC npu_isa PRIVATE nlohmann_json::nlohmann_json)
# Modelled figures are to be the same on every host.
target_compile_options(npu_timing PRIVATE -ffp-contract=off)

# libnpu.so has no use for these.
file(GLOB tile_sources CONFIGURE_DEPENDS tiles/*.cpp)
add_library(npu_tiles STATIC EXCLUDE_FROM_ALL ${tile_sources})
compile_by_folder(npu_tiles)
target_link_libraries(npu_tiles PUBLIC npu_device)

file(GLOB_RECURSE device_sources CONFIGURE_DEPENDS engines/*.cpp machine/*.cpp)
add_library(npu_device STATIC ${device_sources})
compile_by_folder(npu_device)
# Each of these includes itself once for each SIMD target.
file(GLOB simd_sources CONFIGURE_DEPENDS engines/host/simd/*.cpp)
set_source_files_properties(${simd_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(npu_device PUBLIC npu_isa npu_timing Threads::Threads hwy::hwy)
# Results are defined to the bit, so the host compiler must not fuse multiplies with adds on its own.
target_compile_options(npu_device PRIVATE -O3 -ffp-contract=off -fno-math-errno)
# Elements are moved as integers and computed on as floats, and an op that lacks its function must not compile.
target_compile_options(npu_device PRIVATE -fno-strict-aliasing -Werror=return-type)
# SSSE3 would add build time and no vector width. The kernels keep vectors in arrays, which SVE's cannot be in.
target_compile_definitions(npu_device PUBLIC
                           "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
if(NPU_SANITIZERS)
  target_compile_options(npu_device PRIVATE -O1)
endif()
# Highway's NEON functions ask for this extension, and GCC will not inline them into an implicit constructor, which
# cannot ask. No routine uses its instructions.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  set_source_files_properties(${simd_sources} PROPERTIES COMPILE_OPTIONS -march=armv8-a+crypto)
endif()

# The board and its host's side. The RTL itself is a library that Verilator builds later.
file(GLOB board_sources CONFIGURE_DEPENDS rtl/*.cpp)
add_library(npu_rtl STATIC EXCLUDE_FROM_ALL ${board_sources})
compile_by_folder(npu_rtl)
target_link_libraries(npu_rtl PUBLIC npu_tiles ${CMAKE_DL_LIBS})
