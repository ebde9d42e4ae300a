#include <vramkeep/vramkeep.h>

int NAME(void **pointer);

/* Gives the line of its call. */
int NAME(void **pointer)
{
    return vrk_malloc(pointer, 1000, NULL) == VRK_OK ? __LINE__ : 0;
}
