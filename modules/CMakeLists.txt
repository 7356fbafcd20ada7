# The demo runs this code too, to check the worker's answer.
add_library(ferry_tally STATIC tally.c)
target_include_directories(ferry_tally PUBLIC .)
set_target_properties(ferry_tally PROPERTIES
  POSITION_INDEPENDENT_CODE ON
  C_VISIBILITY_PRESET hidden)

ferry_add_module(ferry_module_example example ${FERRY_PRIVATE_DIR} example.c)
target_link_libraries(ferry_module_example PRIVATE ferry_tally)

# The engine is in the library, which every worker has loaded already.
ferry_add_module(ferry_module_pages pages ${FERRY_PRIVATE_DIR} pages.c)
target_link_libraries(ferry_module_pages PRIVATE ferry)
