/* cuBLAS. A product takes the time of one kernel. Arguments that are not used are not declared. */
#include "process.h"

#include <library_types.h>
#include <string.h>

/* The frameworks only check that the version is not too old. */
enum { LATE_MINOR_VERSION = 9, HEURISTIC_RESULT_BYTES = 96 };

int cublasCreate_v2(void **out) {
    DEVICE_CALL();
    RETURN_HANDLE(out);
}

int cublasLtCreate(void **out) { RETURN_HANDLE(out); }

int cublasGetProperty(libraryPropertyType which, int *out) {
    *out = which == MAJOR_VERSION ? CUDA_VERSION / 1000 : LATE_MINOR_VERSION;
    return 0;
}

const char *cublasGetStatusString(int status) { return "an error of the stand-in"; }

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c,
                                   void *d, void *preference, int most, void *out, int *count) {
    memset(out, 0, HEURISTIC_RESULT_BYTES);
    *count = 1;
    return 0;
}

/* Zero is the type of float32, which is what callers ask about. */
int cublasLtMatrixLayoutGetAttribute(void *layout, int which, void *out, size_t size) {
    memset(out, 0, size);
    return 0;
}

int cublasLtMatmulDescGetAttribute(void *operation, int which, void *out, size_t size) {
    return cublasLtMatrixLayoutGetAttribute(operation, which, out, size);
}

int cublasSgemm_v2(void) {
    DEVICE_CALL();
    return launch_kernel();
}

int cublasLtMatmul(void) {
    DEVICE_CALL();
    return launch_kernel();
}
