vrk_add_test(command)
vrk_add_test(against_pytorch)
