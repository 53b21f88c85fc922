# The native suites. None of them needs libtorch.
set(timeout 600)
if(NPU_SANITIZERS)
  set(timeout 1500)
endif()
function(add_suite folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT sources)
    return()
  endif()
  add_executable(${folder}_tests ${sources})
  compile_in_batches(${folder}_tests 7)
  target_link_libraries(${folder}_tests PRIVATE ${ARGN} GTest::gtest_main)
  # References are compared to the bit, so the host compiler must not fuse their multiplies with adds.
  target_compile_options(${folder}_tests PRIVATE -O1 -ffp-contract=off)
  add_test(NAME ${folder} COMMAND ${folder}_tests)
  set_tests_properties(${folder} PROPERTIES TIMEOUT ${timeout})
endfunction()

add_suite(device_model npu_device)
add_suite(runtime npu_runtime npu)
target_sources(runtime_tests PRIVATE fuzz/targets.cpp fuzz/commands.cpp)
target_compile_definitions(runtime_tests PRIVATE NPU_SAMPLE_MODEL="${CMAKE_CURRENT_SOURCE_DIR}/compat/model_v1.npu"
                           NPU_STAGED_MODEL="${CMAKE_CURRENT_SOURCE_DIR}/compat/format2/stages.npu")
add_suite(compiler npu_compiler npu_tiles npu_runtime npu)

add_test(NAME isa_page_is_current
         COMMAND Python::Interpreter ${PROJECT_SOURCE_DIR}/device_model/isa/generate.py
                 --check-page ${PROJECT_SOURCE_DIR}/docs/reference/isa.md)

add_test(NAME bus_page_is_current
         COMMAND Python::Interpreter ${PROJECT_SOURCE_DIR}/device_model/abi/generate.py
                 --check-page ${PROJECT_SOURCE_DIR}/docs/reference/bus.md)

if(NOT CMAKE_CROSSCOMPILING)
  file(GLOB benchmark_sources CONFIGURE_DEPENDS benchmarks/*.cpp)
  add_executable(engine_benchmarks ${benchmark_sources})
  target_link_libraries(engine_benchmarks PRIVATE npu_runtime benchmark::benchmark_main)
endif()

# tests/rtl gives these the libraries that Verilator builds. See `make test-rtl`.
add_executable(rtl_sequences EXCLUDE_FROM_ALL rtl/sequences.cpp rtl/random_commands.cpp)
add_executable(rtl_layers EXCLUDE_FROM_ALL rtl/layers.cpp)
foreach(target rtl_sequences rtl_layers)
  target_link_libraries(${target} PRIVATE npu_rtl)
  target_compile_options(${target} PRIVATE -O1)
endforeach()

# These need Clang. See `make fuzz`.
foreach(target commands package npy)
  add_executable(fuzz_${target} EXCLUDE_FROM_ALL fuzz/entry.cpp fuzz/targets.cpp fuzz/commands.cpp)
  target_compile_definitions(fuzz_${target} PRIVATE NPU_FUZZ_TARGET=${target})
  target_link_libraries(fuzz_${target} PRIVATE npu_runtime)
  target_link_options(fuzz_${target} PRIVATE -fsanitize=fuzzer)
endforeach()
add_executable(command_seeds EXCLUDE_FROM_ALL fuzz/command_seeds.cpp fuzz/commands.cpp)
target_link_libraries(command_seeds PRIVATE npu_device)
