# The allocator through its public calls, on the simulated device.
vrk_add_test(placement)
vrk_add_test(settings)
vrk_add_test(statistics THREADED)
vrk_add_test(shortage)
vrk_add_test(misuse)
vrk_add_test(expandable LIBRARIES vrk_analysis)
vrk_add_test(properties SOURCES model.c)
vrk_add_test(bytes)
