# Importing a graph may run a part of it, so the fuzzers take the whole library.
add_library(harness STATIC harness.cpp)
target_link_libraries(harness PUBLIC warploom_internal nlohmann_json::nlohmann_json onnx_schema
                                     PkgConfig::minizip)

file(GLOB fuzzers CONFIGURE_DEPENDS fuzz_*.cpp)
foreach(source ${fuzzers})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE harness)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
endforeach()
target_sources(fuzz_onnx PRIVATE onnx_mutator.cpp)
