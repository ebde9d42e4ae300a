vrk_add_fuzzer(settings)
vrk_add_fuzzer(trace LIBRARIES vrk_analysis)
