# A plug-in, since libmicrohttpd and its TLS library would slow the start of every other command.
pkg_check_modules(http REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.75 libbrotlidec)
warploom_sources(${CMAKE_CURRENT_SOURCE_DIR})

find_file(WARPLOOM_MARKED marked.min.js PATH_SUFFIXES share/javascript/marked REQUIRED)
find_file(WARPLOOM_MARKED_LICENSE copyright PATH_SUFFIXES share/doc/libjs-marked REQUIRED)
file(GLOB page CONFIGURE_DEPENDS page/*.html page/*.css page/*.js page/*.svg)
warploom_embed_text(page_text.h warploom::server::page_text ${page} ${WARPLOOM_MARKED})

add_library(warploom-server MODULE ${sources})
warploom_unity(warploom-server)
target_include_directories(warploom-server SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(warploom-server PRIVATE warploom_internal PkgConfig::http PkgConfig::zlib
                                              nlohmann_json::nlohmann_json)
# Without inlining, JSON is several times slower; -O2 would mostly lengthen the build.
target_compile_options(warploom-server PRIVATE -O1)
if(WIN32)
  # libmicrohttpd's own size.
  target_compile_definitions(warploom-server PRIVATE FD_SETSIZE=2048)
  target_link_libraries(warploom-server PRIVATE ws2_32)
endif()
