# The library takes only headers from CUDA, OpenCL and Vulkan, and builds without any of them.
# Tests, examples and benchmarks that have CUDA kernels also need nvcc and the runtime.
option(FERRY_CUDA "Support CUDA, if its toolkit is found" ON)
option(FERRY_OPENCL "Support OpenCL, if its headers are found" ON)
option(FERRY_VULKAN "Support CPU windows onto GPU memory, if Vulkan's headers are found" ON)

if(FERRY_CUDA)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(CUDAToolkit_FOUND)
  set(cuda_include ${CUDAToolkit_INCLUDE_DIRS})
endif()
if(FERRY_OPENCL)
  find_path(opencl_include CL/cl.h NO_CACHE)
endif()
if(FERRY_VULKAN)
  find_path(vulkan_include vulkan/vulkan.h NO_CACHE)
endif()

# ferry_target_kernels(TARGET SOURCE) adds a .cu file to a target, and the CUDA runtime with it.
# nvcc is called directly, so that the flags meant for the C compiler never reach it.
function(ferry_target_kernels target source)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${source}.o)
  add_custom_command(OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -O2 -Xcompiler=-fPIC,-Wall,-Wextra
            $<$<BOOL:${FERRY_WERROR}>:-Werror=all-warnings> -I${PROJECT_SOURCE_DIR}/include
            -MD -MF ${object}.d -c ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${object}
    COMMAND_EXPAND_LISTS)
  target_sources(${target} PRIVATE ${object})
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE C)
  target_link_libraries(${target} PUBLIC CUDA::cudart stdc++)
endfunction()
