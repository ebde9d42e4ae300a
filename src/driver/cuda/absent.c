/* Stands in for this folder in a build made without the CUDA toolkit's headers. */
#include "driver/driver.h"

vrk_status vrk_cuda_open(const vrk_warner *warner, vrk_driver **driver)
{
    (void)warner, (void)driver;
    return vrk_fail(VRK_ERROR_NO_DRIVER,
                    "this build of vramkeep has only the simulated device (driver:sim): no CUDA "
                    "toolkit was found when it was built");
}
