cmake_minimum_required(VERSION 3.22)
project(warploom VERSION 0.1.0 LANGUAGES CXX)

option(WARPLOOM_CUDA "Build the CUDA plug-in if its toolchain is present" ON)
option(WARPLOOM_VULKAN "Build the Vulkan plug-in if its toolchain is present" ON)
option(WARPLOOM_TESTS "Build the tests" ON)
option(WARPLOOM_WERROR "Treat warnings as errors" OFF)

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Onnx.cmake)

add_subdirectory(src)
add_subdirectory(examples)

if(WARPLOOM_TESTS)
  enable_testing()
  add_subdirectory(bench)
  add_subdirectory(tests)
endif()
