# What the CUDA and Vulkan plug-ins share.
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.kernel)
warploom_embed_text(common_kernel_text.h warploom::gpu::kernel_text ${kernels})

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(warploom_gpu_common STATIC EXCLUDE_FROM_ALL ${sources})
warploom_unity(warploom_gpu_common)
set_target_properties(warploom_gpu_common PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(warploom_gpu_common SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(warploom_gpu_common PUBLIC warploom_internal)
