add_executable(ferry-demo demo.c pipeline.c show.c)
target_link_libraries(ferry-demo PRIVATE ferry_cli_io ferry_tally)
add_dependencies(ferry-demo ferry-worker ferry_module_example)
