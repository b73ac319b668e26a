/* cuSOLVER, as far as the QR decomposition with which Keras initialises a recurrent kernel. Its
 * results are garbage, but the sizes of its work spaces must not be. */
#include "process.h"

#include <library_types.h>

int cusolverDnCreate(void **out) { RETURN_HANDLE(out); }

int cusolverDnXgeqrf_bufferSize(void *handle, void *parameters, int64_t rows, int64_t columns,
                                cudaDataType type, const void *matrix, int64_t stride,
                                cudaDataType tau_type, const void *tau, cudaDataType compute_type,
                                size_t *device_bytes, size_t *host_bytes) {
    *device_bytes = *host_bytes = sizeof(double);
    return 0;
}

/* The older calls have a letter in their names for the type: S for single and D for double. */
#define DEFINE_FOR(type)                                                                           \
    int cusolverDn##type##geqrf_bufferSize(void *handle, int rows, int columns, void *matrix,      \
                                           int stride, int *items) {                               \
        *items = 1;                                                                                \
        return 0;                                                                                  \
    }                                                                                              \
    int cusolverDn##type##orgqr_bufferSize(void *handle, int rows, int columns, int reflections,   \
                                           void *matrix, int stride, void *tau, int *items) {      \
        *items = 1;                                                                                \
        return 0;                                                                                  \
    }

DEFINE_FOR(S)
DEFINE_FOR(D)
