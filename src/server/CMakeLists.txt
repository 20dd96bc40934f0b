# A plug-in, since libmicrohttpd and its TLS library would slow the start of every other command.
pkg_check_modules(http REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.75 libbrotlidec libcrypto)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)

add_library(warploom-server MODULE ${sources})
target_link_libraries(warploom-server PRIVATE warploom_internal PkgConfig::http PkgConfig::zlib
                                              nlohmann_json::nlohmann_json)
# Without inlining, JSON is several times slower; -O2 would mostly lengthen the build.
target_compile_options(warploom-server PRIVATE -O1)
