# What the CUDA and Vulkan plug-ins share. kernels/NAME.kernel becomes the string kernel_text::NAME.
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.kernel)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernels})
set(definitions "")
foreach(kernel ${kernels})
  get_filename_component(name ${kernel} NAME_WE)
  file(READ ${kernel} text)
  string(APPEND definitions "inline constexpr const char* ${name} = R\"text(${text})text\";\n")
endforeach()
file(CONFIGURE OUTPUT common_kernel_text.h @ONLY CONTENT
     "#pragma once\nnamespace warploom::gpu::kernel_text {\n@definitions@}\n")

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(warploom_gpu_common STATIC EXCLUDE_FROM_ALL ${sources})
set_target_properties(warploom_gpu_common PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(warploom_gpu_common SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(warploom_gpu_common PUBLIC warploom_internal)
