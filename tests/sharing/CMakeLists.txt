if(VRK_HAVE_CUDA)
  vrk_add_test(sharing ON_FAKE_CUDA)
endif()
