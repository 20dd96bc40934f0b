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

# The compiler and what it needs go beside the plug-in, so that lib/ can be moved as a whole.
set(folder ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
file(MAKE_DIRECTORY ${folder})
get_filename_component(origin ${shaderc} DIRECTORY)
file(GLOB libraries ${shaderc}.?)
if(origin STREQUAL "${installed}/lib")
  file(GLOB needed ${origin}/libglslang.so.?? ${origin}/libSPIRV-Tools.so
       ${origin}/libSPIRV-Tools-opt.so)
endif()
foreach(library ${libraries} ${needed})
  get_filename_component(name ${library} NAME)
  configure_file(${library} ${folder}/${name} COPYONLY)
  if(library IN_LIST libraries)
    set(shaderc ${folder}/${name})
  endif()
endforeach()

# shaders/NAME.glsl becomes the string shader_text::NAME.
file(GLOB shaders CONFIGURE_DEPENDS shaders/*.glsl)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${shaders})
set(definitions "")
foreach(shader ${shaders})
  get_filename_component(name ${shader} NAME_WE)
  file(READ ${shader} text)
  string(APPEND definitions "inline constexpr const char* ${name} = R\"glsl(${text})glsl\";\n")
endforeach()
file(CONFIGURE OUTPUT shader_text.h @ONLY CONTENT
     "#pragma once\nnamespace warploom::vulkan::shader_text {\n@definitions@}\n")

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(warploom-vulkan MODULE ${sources})
target_include_directories(warploom-vulkan SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}
                                                          ${vulkan_headers} ${shaderc_headers})
target_link_libraries(warploom-vulkan PRIVATE ${shaderc} warploom_internal ${CMAKE_DL_LIBS})
add_dependencies(warploom_plugins warploom-vulkan)
