/* Settings, warnings and devices: what belongs to the process as a whole. */
#ifndef VRAMKEEP_PROCESS_H
#define VRAMKEEP_PROCESS_H

#include <vramkeep/types.h>

/* Applies "key:value,key:value" on top of VRAMKEEP_ALLOC_CONF and earlier calls. If any part of the
 * string is wrong, nothing changes. */
VRK_API vrk_status vrk_configure(const char *settings);

/* Gives the settings in force, as text that the caller frees with free(). */
VRK_API vrk_status vrk_format_settings(char **text, vrk_format format);

/* Each warning is given once: to standard error, or to this callback, which must not call the
 * library. NULL restores the default. */
typedef void (*vrk_warning_callback)(const char *message, void *user_data);
VRK_API void vrk_set_warning_callback(vrk_warning_callback callback, void *user_data);

VRK_API vrk_status vrk_device_count(int *count);

/* With driver:sim, chooses this thread's current device, as cudaSetDevice does on a GPU. */
VRK_API vrk_status vrk_sim_set_device(int device);

/* Lets work on `peer` read and write all memory, present and future, allocated on `device`. */
VRK_API vrk_status vrk_enable_peer_access(int device, int peer);

/* Call this if another library, such as NCCL, enables peer access itself. Every device may then use
 * all memory in expandable segments, present and future. A device that some other device cannot
 * reach uses fixed segments from now on. The call creates no context, and does not change the CUDA
 * runtime's peer access. Call it again after a device has been reset. */
VRK_API vrk_status vrk_open_pages_to_peers(void);

/* Call the first just before cudaDeviceReset(), and the second just before cuCtxDestroy(), while no
 * other thread uses that context. The first frees every block in the device's primary context, and
 * the second every block in the current context. That includes blocks that are still live. Both
 * first wait for any peer's declared work on them. */
VRK_API vrk_status vrk_release_device(int device);
VRK_API vrk_status vrk_release_context(void);

/* The version of the loaded library, such as "0.2.0". */
VRK_API const char *vrk_version(void);

#endif
