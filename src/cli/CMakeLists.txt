warploom_sources(${CMAKE_CURRENT_SOURCE_DIR})

add_executable(warploom_cli ${sources})
warploom_unity(warploom_cli)
set_target_properties(warploom_cli PROPERTIES OUTPUT_NAME warploom)
target_compile_definitions(warploom_cli PRIVATE WARPLOOM_VERSION="${PROJECT_VERSION}")
target_link_libraries(warploom_cli PRIVATE warploom_internal CLI11::CLI11 nlohmann_json::nlohmann_json)
if(NOT WIN32)
  pkg_check_modules(edit REQUIRED IMPORTED_TARGET libedit)
  target_link_libraries(warploom_cli PRIVATE PkgConfig::edit)
endif()
add_dependencies(warploom_cli warploom-server)

# The program spends its time in the library; optimising it would only lengthen the build.
target_compile_options(warploom_cli PRIVATE -O0)
