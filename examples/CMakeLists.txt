cmake_minimum_required(VERSION 3.16)
project(npu_examples LANGUAGES C)

find_package(npu CONFIG REQUIRED)
find_package(Threads REQUIRED)
foreach(example camera classify detect generate inference pipeline)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE npu::npu Threads::Threads m)
endforeach()
