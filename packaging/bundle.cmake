# What a package holds besides Warploom's own files.
install(DIRECTORY $ENV{prefix}/share/doc/ DESTINATION ${CMAKE_INSTALL_DOCDIR}/licences
        FILES_MATCHING PATTERN copyright)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/NOTICE TYPE DOC)
if(WIN32)
  foreach(name libgcc_s_seh-1 libstdc++-6 libwinpthread-1)
    file(GLOB_RECURSE copies $ENV{cache}/$ENV{platform}/${name}.dll)
    list(GET copies 0 library)
    install(PROGRAMS ${library} TYPE BIN)
  endforeach()
else()
  install(FILES $ENV{cache}/headers/ssl/cacert.pem TYPE LIB)
endif()
