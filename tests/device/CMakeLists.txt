# The parts of GPU support that need no GPU. They are private, so the test compiles them itself.
ferry_test(device SOURCES absent.c paths.c vectors.c ${PROJECT_SOURCE_DIR}/src/device/vector.c)
target_include_directories(test_device PRIVATE ${PROJECT_SOURCE_DIR}/src)
