# Shaders are compiled at run time by shaderc, and the Vulkan loader is opened then too.
if(NOT WARPLOOM_VULKAN)
  return()
endif()
execute_process(COMMAND ${PROJECT_SOURCE_DIR}/tools/install_shader_compiler.sh --folder
                OUTPUT_VARIABLE installed OUTPUT_STRIP_TRAILING_WHITESPACE)
find_path(vulkan_headers vulkan/vulkan_core.h HINTS ${installed}/include NO_CACHE)
find_path(shaderc_headers shaderc/shaderc.hpp HINTS ${installed}/include NO_CACHE)
find_library(shaderc NAMES shaderc shaderc_shared NAMES_PER_DIR HINTS ${installed}/lib NO_CACHE)
if(NOT vulkan_headers OR NOT shaderc_headers OR NOT shaderc)
  message(STATUS "No Vulkan backend: it needs the Vulkan headers and shaderc")
  return()
endif()
file(STRINGS ${vulkan_headers}/vulkan/vulkan_core.h recent REGEX "define VK_KHR_shader_bfloat16 ")
if(NOT recent)
  message(STATUS "The Vulkan backend will not use cooperative matrices: the Vulkan headers and "
                 "shaderc are too old. Install micromamba, then run `make clean all`.")
endif()

get_filename_component(origin ${shaderc} DIRECTORY)
if(origin STREQUAL "${installed}/lib")
  # It goes beside the plug-in with all that it needs, so that lib/ can be moved as a whole.
  file(GLOB libraries RELATIVE ${origin} ${origin}/libshaderc.so.1 ${origin}/libglslang.so.??
       ${origin}/libSPIRV-Tools.so ${origin}/libSPIRV-Tools-opt.so)
  foreach(library ${libraries})
    configure_file(${origin}/${library} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${library} COPYONLY)
    list(APPEND companions ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${library})
  endforeach()
  set(shaderc ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libshaderc.so.1)
elseif(EXISTS ${origin}/libshaderc_combined.a)
  # Debian 12's shared library cannot be loaded, as it lacks parts of these.
  set(shaderc -Wl,--exclude-libs,ALL -Wl,--start-group)
  foreach(name shaderc_combined glslang MachineIndependent GenericCodeGen OSDependent OGLCompiler
               SPIRV SPIRV-Tools-opt SPIRV-Tools)
    if(EXISTS ${origin}/lib${name}.a)
      list(APPEND shaderc ${origin}/lib${name}.a)
    endif()
  endforeach()
  list(APPEND shaderc -Wl,--end-group)
endif()

file(GLOB shaders CONFIGURE_DEPENDS shaders/*.glsl)
warploom_embed_text(shader_text.h warploom::vulkan::shader_text ${shaders})

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(warploom-vulkan MODULE ${sources})
target_include_directories(warploom-vulkan SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}
                                                          ${vulkan_headers} ${shaderc_headers})
target_link_libraries(warploom-vulkan PRIVATE ${shaderc} warploom_gpu_common ${CMAKE_DL_LIBS})
target_link_options(warploom-vulkan PRIVATE -Wl,--no-undefined)
set_property(TARGET warploom-vulkan PROPERTY WARPLOOM_COMPANIONS ${companions})
add_dependencies(warploom_plugins warploom-vulkan)
