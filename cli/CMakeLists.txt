pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson)

# What the demo shares with the command.
add_library(ferry_cli_io STATIC input.c text.c)
target_include_directories(ferry_cli_io PUBLIC .)
target_link_libraries(ferry_cli_io PUBLIC ferry::ferry)

add_executable(ferry_cli main.c command.c json.c output.c call.c info.c serve.c)
target_link_libraries(ferry_cli PRIVATE ferry_cli_io PkgConfig::jansson)
set_target_properties(ferry_cli PROPERTIES
  OUTPUT_NAME ferry
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(ferry_cli ferry-worker)
