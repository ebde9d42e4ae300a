find_package(ZLIB REQUIRED)
vrk_add_test(analysis
  SOURCES helpers.c formats.c sources.c diagnosis.c released.c refusals.c tuning.c pages.c end_to_end.c messages.c
  LIBRARIES vrk_analysis vrk_monitor ZLIB::ZLIB)
vrk_add_fuzzer(snapshot LIBRARIES vrk_analysis)
vrk_add_fuzzer(messages LIBRARIES vrk_analysis)
vrk_add_fuzzer(log LIBRARIES vrk_analysis)
