# A plug-in, since cpp-httplib and its OpenSSL would slow the start of every other command.
pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)

add_library(warploom-server MODULE ${sources})
target_link_libraries(warploom-server PRIVATE warploom_internal PkgConfig::httplib
                                              nlohmann_json::nlohmann_json)
# It spends its time in the library; optimising it would only lengthen the build.
target_compile_options(warploom-server PRIVATE -O0)
