# torch_npu._C, the only target that sees PyTorch.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

# PyTorch's own CMake package is avoided: with a CUDA wheel it demands a CUDA toolkit, which nothing here uses.
execute_process(
  COMMAND ${CMAKE_COMMAND} -E env TORCH_DEVICE_BACKEND_AUTOLOAD=0 ${Python_EXECUTABLE} -W ignore -c
          "import torch; print(torch.__path__[0], torch.__version__, int(torch.compiled_with_cxx11_abi()), sep=';')"
  OUTPUT_VARIABLE torch_facts OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
list(POP_FRONT torch_facts torch_dir torch_version torch_cxx11_abi)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${torch_dir}/version.py)
if(torch_version VERSION_LESS 2.13)
  message(FATAL_ERROR "torch-npu-emulator needs PyTorch 2.13 or later, but ${Python_EXECUTABLE} has ${torch_version}.")
endif()

# Autocast's op lists are macros at the end of a header that includes all of ATen. Take the macros alone.
file(READ ${torch_dir}/include/ATen/autocast_mode.h autocast_header)
string(REGEX MATCHALL "#define AT_FORALL_[A-Z0-9_]+\\(_\\)([^\n]*\\\\\n)+[^\n]*\n" autocast_lists "${autocast_header}")
list(JOIN autocast_lists "" autocast_lists)
file(GENERATE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/generated/autocast_op_lists.h CONTENT "#pragma once\n${autocast_lists}")

file(GLOB_RECURSE extension_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/csrc/backend/*.cpp
     ${PROJECT_SOURCE_DIR}/csrc/aten/*.cpp ${PROJECT_SOURCE_DIR}/csrc/python/*.cpp)
Python_add_library(npu_extension MODULE WITH_SOABI ${extension_sources})
compile_by_folder(npu_extension)
# No run path: the package imports torch first, so its libraries are already loaded, wherever they are.
set_target_properties(npu_extension PROPERTIES OUTPUT_NAME _C LIBRARY_OUTPUT_DIRECTORY ${NPU_EXTENSION_DIR}
                                               SKIP_BUILD_RPATH ON)
target_include_directories(npu_extension PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(npu_extension SYSTEM PRIVATE ${torch_dir}/include ${torch_dir}/include/torch/csrc/api/include
                                                        ${torch_dir}/include/kineto ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_compile_definitions(npu_extension PRIVATE _GLIBCXX_USE_CXX11_ABI=${torch_cxx11_abi} AT_PER_OPERATOR_HEADERS)
target_link_directories(npu_extension PRIVATE ${torch_dir}/lib)
target_link_libraries(npu_extension PRIVATE npu_compiler npu_runtime npu_tiles c10 torch_cpu torch_python)

# The package reads this before it loads the extension, which another PyTorch would fail with a symbol error.
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/torch_version.txt "${torch_version}\n")
add_custom_command(TARGET npu_extension POST_BUILD COMMAND ${CMAKE_COMMAND} -E copy
                   ${CMAKE_CURRENT_BINARY_DIR}/torch_version.txt ${NPU_EXTENSION_DIR}/_C.torch_version)
