# The parsers and what they use, without the compiler, the backends and the models.
set(src ${PROJECT_SOURCE_DIR}/src)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${src}/base/*.cpp ${src}/ir/*.cpp ${src}/formats/*.cpp
     ${src}/text/*.cpp ${src}/media/image/*.cpp)
list(FILTER sources EXCLUDE REGEX
     "/(binary_mask|gguf_export|gguf_writer|random_weights|runner|segmentation|image/resize)\\.cpp$")

add_library(parsers STATIC ${sources} ${src}/runtime/disk_cache.cpp ${src}/runtime/plugins.cpp
                           harness.cpp)
target_include_directories(parsers PUBLIC ${PROJECT_SOURCE_DIR}/include ${src})
target_include_directories(parsers SYSTEM PRIVATE ${CURL_INCLUDE_DIRS} ${lazy_images_INCLUDE_DIRS})
target_compile_definitions(parsers PUBLIC _GLIBCXX_ASSERTIONS
                           PRIVATE WARPLOOM_VERSION="${PROJECT_VERSION}")
target_link_libraries(
  parsers PUBLIC fmt::fmt nlohmann_json::nlohmann_json onnx_schema PkgConfig::images
                 PkgConfig::md PkgConfig::minizip
                 PkgConfig::pcre2 PkgConfig::utf8proc PkgConfig::xxhash Threads::Threads)

file(GLOB fuzzers CONFIGURE_DEPENDS fuzz_*.cpp)
foreach(source ${fuzzers})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE parsers)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
endforeach()
target_sources(fuzz_onnx PRIVATE onnx_mutator.cpp)
