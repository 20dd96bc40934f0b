find_package(GTest REQUIRED)
include(GoogleTest)

# Tests spend their time in the library; optimising them would only lengthen the build.
add_compile_options(-O0)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC .)
target_compile_definitions(test_support PRIVATE WARPLOOM_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(test_support PUBLIC warploom_internal nlohmann_json::nlohmann_json
                                          GTest::gmock GTest::gtest)

# One program, test_<folder>, for each folder; further arguments are libraries to link.
function(warploom_test folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT sources)
    return()
  endif()
  add_executable(test_${folder} ${sources})
  warploom_unity(test_${folder})
  target_link_libraries(test_${folder} PRIVATE test_support GTest::gtest_main ${ARGN})
  # The preset turns on Vulkan's validation layer, and any message of that fails a test. Tests that
  # count allocations go without it, as it allocates in every call.
  set(discovery test_${folder} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
  gtest_discover_tests(${discovery} TEST_FILTER "*:-*AllocatesNothing*"
                       PROPERTIES FAIL_REGULAR_EXPRESSION "Validation.(Error|Warning)|VUID-|SYNC-")
  gtest_discover_tests(${discovery} TEST_FILTER "*AllocatesNothing*"
                       PROPERTIES ENVIRONMENT VK_INSTANCE_LAYERS=)
endfunction()

warploom_test(backends ${CMAKE_DL_LIBS})
if(CMAKE_CROSSCOMPILING)
  return() # Only the kernels differ.
endif()

pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)
warploom_test(base)
warploom_test(ir)
warploom_test(transforms)
warploom_test(compile)
warploom_test(runtime)

warploom_test(formats PkgConfig::httplib)
warploom_test(import)
warploom_test(text)
warploom_test(media PkgConfig::sndfile)

warploom_test(nn)
warploom_test(generate)
warploom_test(models)
warploom_test(cli PkgConfig::httplib)
add_dependencies(test_cli warploom_cli warploom_plugins classify_image)

warploom_test(api)

# The fuzzers have a build of their own. This target only shows them to clang-tidy.
file(GLOB fuzzers CONFIGURE_DEPENDS fuzz/*.cpp)
add_library(fuzzers_to_lint OBJECT EXCLUDE_FROM_ALL ${fuzzers})
target_link_libraries(fuzzers_to_lint PRIVATE test_support onnx_schema)

# A sanitizer's runtime would have to be linked into the examples too.
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  add_test(NAME Installed COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install/installed_test.sh
                                  ${PROJECT_BINARY_DIR})
  set_tests_properties(Installed PROPERTIES SKIP_RETURN_CODE 77)
endif()

if(WARPLOOM_PYTHON)
  add_test(NAME Python COMMAND Python::Interpreter -m pytest -q -rs -p no:cacheprovider
                               ${CMAKE_CURRENT_SOURCE_DIR}/python)
  set_tests_properties(Python PROPERTIES ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
endif()
