/* cuSOLVER, as far as the QR decomposition with which Keras on torch initialises a recurrent kernel.
 * Its results are garbage, but the sizes of its work spaces must not be. */
#include "process.h"

#include <library_types.h>

int cusolverDnCreate(void **out) { RETURN_HANDLE(out); }

int cusolverDnXgeqrf_bufferSize(void *handle, void *parameters, int64_t rows, int64_t columns,
                                cudaDataType type, const void *matrix, int64_t stride,
                                cudaDataType tau_type, const void *tau, cudaDataType compute_type,
                                size_t *device_bytes, size_t *host_bytes) {
    *device_bytes = *host_bytes = 0;
    return 0;
}

int cusolverDnSorgqr_bufferSize(void *handle, int rows, int columns, int reflections,
                                const void *matrix, int stride, const void *tau, int *items) {
    *items = 0;
    return 0;
}

int cusolverDnDorgqr_bufferSize(void *, int, int, int, const void *, int, const void *, int *)
    __attribute__((alias("cusolverDnSorgqr_bufferSize")));
