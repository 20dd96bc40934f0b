# Examples see only the public headers. This folder is also a project of its own:
#
#     cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX
#     cmake --build build-examples
cmake_minimum_required(VERSION 3.22)
project(warploom_examples LANGUAGES C CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(warploom 0.1 REQUIRED)
endif()

foreach(name classify_image graph transcribe)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE warploom::warploom)
endforeach()

add_executable(transcribe_c transcribe.c)
target_link_libraries(transcribe_c PRIVATE warploom::warploom)
set_target_properties(transcribe_c PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
