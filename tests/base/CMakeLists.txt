ferry_test(base SOURCES basics.c info.c log.c LABELS threads)
