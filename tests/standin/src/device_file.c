/* JAX tries CUDA only if the driver's device file exists. Where the stand-in is preloaded, this
 * makes /dev/null answer for that file. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

int stat64(const char *path, struct stat64 *out) {
    return fstatat64(AT_FDCWD, strcmp(path, "/dev/nvidiactl") ? path : "/dev/null", out, 0);
}
