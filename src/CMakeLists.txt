# Each folder uses only those before it in this list.
set(layers base ir ops transforms compile runtime backends/cpu formats import media text nn generate
           models capi)
warploom_sources(${layers})

# A GPU waits for these loops in every frame of a video, and below -O3 they are not vectorised.
set_source_files_properties(models/sam3/mask_ops.cpp PROPERTIES COMPILE_OPTIONS
                                                                $<$<CONFIG:Release>:-O3>)

add_library(warploom SHARED ${sources})
warploom_unity(warploom)
add_library(warploom::warploom ALIAS warploom)
target_include_directories(warploom PUBLIC ${PROJECT_SOURCE_DIR}/include PRIVATE .)
target_include_directories(warploom SYSTEM PRIVATE ${curl_INCLUDE_DIRS} ${HEIF_INCLUDE_DIR} ${TIFF_INCLUDE_DIR})
# Only one file sees Eigen.
get_target_property(eigen_folder Eigen3::Eigen INTERFACE_INCLUDE_DIRECTORIES)
set_source_files_properties(ir/decomposition_methods.cpp PROPERTIES COMPILE_OPTIONS
                                                                    "-isystem${eigen_folder}")
target_compile_definitions(warploom PRIVATE WARPLOOM_VERSION="${PROJECT_VERSION}")
if(WIN32)
  target_link_options(warploom PRIVATE LINKER:--export-all-symbols,--exclude-libs,ALL)
else()
  # Or a program's unoptimised copies of shared templates would replace the library's.
  target_link_options(warploom PRIVATE LINKER:-Bsymbolic-functions)
endif()
target_link_libraries(
  warploom
  PRIVATE fmt::fmt
          nlohmann_json::nlohmann_json
          onnx_schema
          PkgConfig::hwy
          PkgConfig::images
          PkgConfig::kissfft
          PkgConfig::md
          PkgConfig::minizip
          PkgConfig::mpg123
          PkgConfig::pcre2
          PkgConfig::sndfile
          PkgConfig::soxr
          PkgConfig::utf8proc
          PkgConfig::xxhash
          PkgConfig::zlib
          Threads::Threads
          xgrammar
          ${CMAKE_DL_LIBS})

if(WARPLOOM_PACKAGE)
  target_link_libraries(warploom PRIVATE PkgConfig::curl)
  target_compile_definitions(warploom PRIVATE CURL_STATICLIB)
endif()

# For plug-ins and tests, which see the headers under src/ too.
add_library(warploom_internal INTERFACE)
target_include_directories(warploom_internal INTERFACE .)
target_link_libraries(warploom_internal INTERFACE warploom fmt::fmt Threads::Threads)

add_custom_target(warploom_plugins)
add_subdirectory(backends/gpu_common)
add_subdirectory(backends/cuda)
add_subdirectory(backends/vulkan)
add_subdirectory(server)
add_subdirectory(cli)
