cmake_minimum_required(VERSION 3.16)
project(npu_examples LANGUAGES C)

find_package(npu CONFIG REQUIRED)
add_executable(classify classify.c)
target_link_libraries(classify PRIVATE npu::npu)
