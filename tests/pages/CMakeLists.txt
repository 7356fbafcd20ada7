add_library(ferry_test_pages STATIC rig.c)
target_link_libraries(ferry_test_pages PUBLIC ferry_test_support OpenSSL::Crypto)

ferry_test(pages SOURCES batches.c refusals.c wiping.c LIBRARIES ferry_test_pages)
ferry_test(pages_nist SOURCES nist.c LIBRARIES ferry_test_pages)
ferry_test(pages_threads SOURCES threads.c LIBRARIES ferry_test_pages LABELS threads)
ferry_test(pages_service SOURCES service.c LIBRARIES ferry_test_pages LABELS threads)
add_dependencies(test_pages_service ferry_module_pages)
ferry_test(sealed SOURCES keys.c sealed.c)
