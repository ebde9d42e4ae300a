# The allocator through its public calls, on the simulated device.
vrk_add_test(placement)
