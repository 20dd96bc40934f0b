cmake_minimum_required(VERSION 3.22)
project(warploom VERSION 0.1.0 LANGUAGES CXX)

option(WARPLOOM_CUDA "Build the CUDA plug-in if its toolchain is present" ON)
option(WARPLOOM_VULKAN "Build the Vulkan plug-in if its toolchain is present" ON)
option(WARPLOOM_PYTHON "Build the Python module, which needs nanobind" OFF)
option(WARPLOOM_TESTS "Build the tests" ON)
option(WARPLOOM_FUZZ "Build only the fuzzers, which need Clang" OFF)
option(WARPLOOM_WERROR "Treat warnings as errors" OFF)

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/EmbedText.cmake)
include(cmake/Onnx.cmake)

if(WARPLOOM_FUZZ)
  add_subdirectory(tests/fuzz)
  return()
endif()

add_subdirectory(src)
add_subdirectory(examples)
include(cmake/Install.cmake)
if(WARPLOOM_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
               OPTIONAL_COMPONENTS Development.SABIModule)
  add_subdirectory(python)
endif()

if(WARPLOOM_TESTS)
  enable_testing()
  add_subdirectory(bench)
  add_subdirectory(tests)
endif()
