# Each folder uses only those before it in this list.
set(layers base ir ops transforms compile runtime backends/cpu formats import media text nn generate
           models capi)
list(TRANSFORM layers APPEND "/*.cpp" OUTPUT_VARIABLE patterns)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})

# These only build graphs, and optimising them further would only lengthen the build.
file(GLOB_RECURSE tables CONFIGURE_DEPENDS import/torch/*.cpp)
set_source_files_properties(${tables} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)

# A GPU waits for these loops in every frame of a video, and below -O3 they are not vectorised.
set_source_files_properties(models/sam3/mask_ops.cpp PROPERTIES COMPILE_OPTIONS
                                                                $<$<CONFIG:Release>:-O3>)

add_library(warploom SHARED ${sources})
add_library(warploom::warploom ALIAS warploom)
target_include_directories(warploom PUBLIC ${PROJECT_SOURCE_DIR}/include PRIVATE .)
# libcurl, libheif and libtiff are loaded on first use, so the build needs only their headers.
target_include_directories(warploom SYSTEM PRIVATE ${CURL_INCLUDE_DIRS} ${lazy_images_INCLUDE_DIRS})
# Only one file sees Eigen.
get_target_property(eigen_folder Eigen3::Eigen INTERFACE_INCLUDE_DIRECTORIES)
set_source_files_properties(ir/decomposition_methods.cpp PROPERTIES COMPILE_OPTIONS
                                                                    "-isystem${eigen_folder}")
target_compile_definitions(warploom PRIVATE WARPLOOM_VERSION="${PROJECT_VERSION}")
# Or a program's unoptimised copies of shared templates would replace the library's.
target_link_options(warploom PRIVATE LINKER:-Bsymbolic-functions)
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
