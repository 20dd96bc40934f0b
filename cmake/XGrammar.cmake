# XGrammar, for constrained output. No distribution has its C++ library, so it is built from its
# makers' source package. pip fetches that, unless XGRAMMAR_ARCHIVE names a copy.
set(version 0.2.9)
set(sha256 87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90)
set(folder ${PROJECT_BINARY_DIR}/xgrammar)
set(source ${folder}/xgrammar-${version})
set(XGRAMMAR_ARCHIVE "" CACHE FILEPATH "xgrammar-${version}.tar.gz, for a build without a network")

if(NOT EXISTS ${source})
  set(archive ${XGRAMMAR_ARCHIVE})
  if(NOT archive)
    set(archive ${source}.tar.gz)
    find_program(PIP_PROGRAM NAMES pip3 pip REQUIRED)
    # A wheel's isolated build sets these, and they would hide pip's own modules from it.
    execute_process(
      COMMAND ${CMAKE_COMMAND} -E env --unset=PYTHONPATH --unset=PYTHONNOUSERSITE ${PIP_PROGRAM} download
              --quiet --no-deps --no-binary xgrammar --dest ${folder} xgrammar==${version}
              COMMAND_ERROR_IS_FATAL ANY)
  endif()
  file(SHA256 ${archive} found)
  if(NOT found STREQUAL sha256)
    message(FATAL_ERROR "${archive} is not XGrammar ${version}: its SHA-256 is ${found}")
  endif()
  file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${folder})
endif()

# picojson's is at the head of its header.
set(xgrammar_notices ${source}/LICENSE ${source}/NOTICE ${source}/3rdparty/picojson/picojson.h)

file(GLOB sources ${source}/cpp/*.cc ${source}/cpp/support/*.cc ${source}/cpp/converter_ext/*.cc)
add_library(xgrammar STATIC ${sources})
set_target_properties(xgrammar PROPERTIES UNITY_BUILD ${WARPLOOM_UNITY})
target_include_directories(xgrammar SYSTEM PUBLIC ${source}/include ${source}/3rdparty/dlpack/include
                           PRIVATE ${source}/3rdparty/picojson)
# Its warnings say that a part of a schema is ignored; src/text/grammar.cpp makes errors of them.
target_compile_definitions(xgrammar PRIVATE XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_LOG_CUSTOMIZE=1)
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden
                                          POSITION_INDEPENDENT_CODE ON EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(xgrammar PRIVATE -O2 -w)
