ferry_test(buf SOURCES buffers.c descriptors.c limits.c pools.c)
ferry_test(buf_threads SOURCES threads.c LABELS threads)
