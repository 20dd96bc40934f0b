execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# The package is assembled in the build tree, so that PYTHONPATH=build/python finds it.
set(package ${CMAKE_CURRENT_BINARY_DIR}/warploom)
file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} warploom/*.*
     warploom/torch/*.py)
file(MAKE_DIRECTORY ${package}/torch)
foreach(file ${files})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${CMAKE_CURRENT_BINARY_DIR}/${file} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(warploom_python NB_SUPPRESS_WARNINGS STABLE_ABI ${sources})
warploom_unity(warploom_python)
target_link_libraries(warploom_python PRIVATE warploom)
set_target_properties(
  warploom_python
  PROPERTIES OUTPUT_NAME _native
             LIBRARY_OUTPUT_DIRECTORY ${package}
             INSTALL_RPATH "$ORIGIN/${CMAKE_INSTALL_LIBDIR}")
# nanobind uses the stable ABI from Python 3.12 on, and names its own library after it.
foreach(library nanobind-static nanobind-static-abi3)
  if(TARGET ${library})
    set_target_properties(${library} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    target_compile_options(${library} PRIVATE -w)
  endif()
endforeach()

# A wheel's package folder is the prefix of an ordinary installation; see pyproject.toml.
if(SKBUILD)
  install(TARGETS warploom_python LIBRARY DESTINATION .)
endif()
