find_library(opencl_loader OpenCL NO_CACHE)
if(NOT opencl_include OR NOT opencl_loader)
  add_test(NAME opencl COMMAND sh -c "echo built without OpenCL; exit 77")
  set_tests_properties(opencl PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()

add_library(opencl_test_kernel STATIC kernel.c)
set_target_properties(opencl_test_kernel PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(opencl_test_kernel SYSTEM PUBLIC ${opencl_include})
target_link_libraries(opencl_test_kernel PUBLIC ${opencl_loader})

ferry_add_module(opencl_test_module opencl_probe ${CMAKE_CURRENT_BINARY_DIR} module.c)
target_link_libraries(opencl_test_module PRIVATE opencl_test_kernel)

ferry_test(opencl SOURCES opencl.c LIBRARIES opencl_test_kernel)
target_compile_definitions(test_opencl PRIVATE OPENCL_MODULE="$<TARGET_FILE:opencl_test_module>")
add_dependencies(test_opencl opencl_test_module ferry-worker)
# The drivers' compilers leak and set their own signal stacks, and NVIDIA's driver needs the
# addresses that AddressSanitizer guards.
set_tests_properties(opencl PROPERTIES
  ENVIRONMENT ASAN_OPTIONS=detect_leaks=0:use_sigaltstack=0:protect_shadow_gap=0 RESOURCE_LOCK gpu)
