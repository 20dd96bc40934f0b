# The plug-in is plain C++: its kernels are compiled at run time by NVRTC, so it needs no nvcc.
if(NOT WARPLOOM_CUDA)
  return()
endif()
find_package(CUDAToolkit 12.4 QUIET)
find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(CUDNN_INCLUDE_DIR)
  file(STRINGS ${CUDNN_INCLUDE_DIR}/cudnn_graph.h cudnn_attention REGEX "SDPA_FWD_DESCRIPTOR")
endif()
if(NOT CUDAToolkit_FOUND OR NOT cudnn_attention)
  message(STATUS "No CUDA backend: it needs the CUDA toolkit 12.4 and the headers of cuDNN 9.14, or later")
  return()
endif()

file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cuh)
warploom_embed_text(kernel_text.h warploom::cuda::kernel_text ${kernels}
                    ${PROJECT_SOURCE_DIR}/src/ir/block_fields.h
                    ${PROJECT_SOURCE_DIR}/src/ir/block_formats.h
                    ${PROJECT_SOURCE_DIR}/src/ir/codebook_formats.h)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(warploom-cuda MODULE ${sources})
warploom_unity(warploom-cuda)
target_include_directories(warploom-cuda SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}
                                                        ${CUDNN_INCLUDE_DIR})
# The driver comes first, so that a machine without one is told so before the others are mapped.
target_link_libraries(warploom-cuda PRIVATE CUDA::cuda_driver CUDA::nvrtc CUDA::cublasLt
                                            warploom_gpu_common)
# The default run path would include the toolkit's stub of the driver, which hides the real one.
# NVIDIA's Python packages lie beside ours.
set(run_path $ORIGIN $ORIGIN/../../nvidia/cu${CUDAToolkit_VERSION_MAJOR}/lib)
if(WARPLOOM_PACKAGE)
  list(APPEND run_path /usr/local/cuda/lib64)
else()
  list(APPEND run_path ${CUDAToolkit_LIBRARY_DIR})
endif()
set_target_properties(warploom-cuda PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "${run_path}")
add_dependencies(warploom_plugins warploom-cuda)
