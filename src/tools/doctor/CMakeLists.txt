if(VRK_HAVE_CUDA)
  add_library(vrk_doctor STATIC
    doctor.c probe.c machine.c checks.c graph_checks.c capture_questions.c memory_questions.c
    serving_checks.c sharing_checks.c context_questions.c ending_questions.c latencies.c)
else()
  add_library(vrk_doctor STATIC absent.c)
endif()
target_link_libraries(vrk_doctor PUBLIC vrk_internal vramkeep_static Threads::Threads)
