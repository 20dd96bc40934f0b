# Shaders are compiled at run time by glslang, and the Vulkan loader is opened then too.
if(NOT WARPLOOM_VULKAN)
  return()
endif()
if(NOT WARPLOOM_PACKAGE)
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/tools/install_shader_compiler.sh --folder
                  OUTPUT_VARIABLE installed OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_path(vulkan_headers vulkan/vulkan_core.h HINTS ${installed}/include NO_CACHE)
find_path(glslang_headers glslang/Public/resource_limits_c.h HINTS ${installed}/include NO_CACHE)
find_library(glslang glslang HINTS ${installed}/lib NO_CACHE)
if(NOT vulkan_headers OR NOT glslang_headers OR NOT glslang)
  message(STATUS "No Vulkan backend: it needs the Vulkan headers and glslang")
  return()
endif()
file(STRINGS ${vulkan_headers}/vulkan/vulkan_core.h recent REGEX "define VK_KHR_shader_bfloat16 ")
if(NOT recent)
  message(STATUS "The Vulkan backend will not use cooperative matrices: the Vulkan headers and "
                 "glslang are too old. Install micromamba, then run `make clean all`.")
endif()

get_filename_component(origin ${glslang} DIRECTORY)
if(origin STREQUAL "${installed}/lib")
  # It goes beside the plug-in with all that it needs, so that lib/ can be moved as a whole.
  file(GLOB libraries RELATIVE ${origin} ${origin}/libglslang*.so.?? ${origin}/libSPIRV-Tools.so
       ${origin}/libSPIRV-Tools-opt.so)
  foreach(library ${libraries})
    configure_file(${origin}/${library} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${library} COPYONLY)
    list(APPEND companions ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${library})
  endforeach()
  set(glslang ${companions})
else()
  # Which of these there are depends on the version.
  set(glslang -Wl,--exclude-libs,ALL -Wl,--start-group)
  foreach(name glslang glslang-default-resource-limits MachineIndependent GenericCodeGen OSDependent
               OGLCompiler SPIRV SPIRV-Tools-opt SPIRV-Tools)
    find_library(part_${name} ${name} HINTS ${origin} NO_DEFAULT_PATH NO_CACHE)
    if(part_${name})
      list(APPEND glslang ${part_${name}})
    endif()
  endforeach()
  list(APPEND glslang -Wl,--end-group)
endif()

file(GLOB shaders CONFIGURE_DEPENDS shaders/*.glsl)
warploom_embed_text(shader_text.h warploom::vulkan::shader_text ${shaders})

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(warploom-vulkan MODULE ${sources})
warploom_unity(warploom-vulkan)
target_include_directories(warploom-vulkan SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}
                                                          ${vulkan_headers} ${glslang_headers})
target_link_libraries(warploom-vulkan PRIVATE ${glslang} warploom_gpu_common)
target_link_options(warploom-vulkan PRIVATE -Wl,--no-undefined)
set_property(TARGET warploom-vulkan PROPERTY WARPLOOM_COMPANIONS ${companions})
add_dependencies(warploom_plugins warploom-vulkan)
