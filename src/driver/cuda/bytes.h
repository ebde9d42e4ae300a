#ifndef VRK_DRIVER_CUDA_BYTES_H
#define VRK_DRIVER_CUDA_BYTES_H

#include "driver/driver.h"

/* Fills in the operations that debug mode needs. */
void vrk_cuda_add_byte_ops(vrk_driver_ops *ops);

#endif
