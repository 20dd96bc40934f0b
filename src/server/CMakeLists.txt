# A plug-in, since cpp-httplib and its OpenSSL would slow the start of every other command.
pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)

add_library(warploom-server MODULE ${sources})
target_link_libraries(warploom-server PRIVATE warploom_internal PkgConfig::httplib
                                              nlohmann_json::nlohmann_json)
# Without inlining, JSON and base64 are several times slower; -O2 would mostly lengthen the build.
target_compile_options(warploom-server PRIVATE -O1)
