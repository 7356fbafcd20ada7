add_library(stream_rig STATIC rig.c)
target_link_libraries(stream_rig PUBLIC ferry_test_support)

foreach(subject crowds death following forking frames layouts opening)
  ferry_test(stream_${subject} SOURCES ${subject}.c LIBRARIES stream_rig)
endforeach()
foreach(subject adopting arming delivery handing_on holding looking model pool waiting wake_ahead)
  ferry_test(stream_${subject} SOURCES ${subject}.c LIBRARIES stream_rig LABELS threads)
endforeach()
