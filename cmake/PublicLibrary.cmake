# The library in the build tree exports everything, for the tests. The one that is installed is a
# second link of the same objects, which exports the public API.

include(CMakePackageConfigHelpers)

set(users warploom_cli ${plugins})
list(TRANSFORM users REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE user_files)
file(GLOB_RECURSE public_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/warploom/*.h)
set(export_map ${PROJECT_BINARY_DIR}/exports.map)
add_custom_command(
  OUTPUT ${export_map}
  COMMAND ${CMAKE_COMMAND} -E env NM=${CMAKE_NM} ${PROJECT_SOURCE_DIR}/tools/make_export_map.sh
          ${export_map} ${PROJECT_VERSION} ${PROJECT_SOURCE_DIR}/include/warploom
          $<TARGET_FILE:warploom> ${user_files}
  DEPENDS warploom ${users} ${public_headers} ${PROJECT_SOURCE_DIR}/tools/make_export_map.sh
  VERBATIM)

add_library(warploom_public SHARED $<TARGET_OBJECTS:warploom> ${export_map})
target_link_libraries(warploom_public PRIVATE $<TARGET_PROPERTY:warploom,LINK_LIBRARIES>)
target_link_options(warploom_public PRIVATE "LINKER:--version-script=${export_map}")
target_include_directories(warploom_public INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(warploom_public INTERFACE cxx_std_20)
set_target_properties(
  warploom_public
  PROPERTIES OUTPUT_NAME warploom
             EXPORT_NAME warploom
             LINKER_LANGUAGE CXX
             LINK_DEPENDS ${export_map}
             LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/public)

# Relative run paths let the installed tree be moved.
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(TARGET warploom_cli PROPERTY INSTALL_RPATH "$ORIGIN/${bin_to_lib}" "$ORIGIN/../lib")
# CMake would pad the build tree's paths with an empty entry, which means the current folder.
set_property(TARGET ${users} PROPERTY BUILD_WITH_INSTALL_RPATH ON)
foreach(plugin ${plugins})
  set_property(TARGET ${plugin} APPEND PROPERTY INSTALL_RPATH "$ORIGIN")
endforeach()

install(TARGETS warploom_public EXPORT warploom)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/warploom)
install(EXPORT warploom NAMESPACE warploom:: FILE warploom-config.cmake DESTINATION ${package_folder})
# Nothing public is ever removed, so any later version will do.
write_basic_package_version_file(warploom-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/warploom-config-version.cmake DESTINATION ${package_folder})
