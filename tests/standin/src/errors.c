/* The names and texts of CUDA's errors, as NVIDIA's libraries word them. */
#include "process.h"

#define ERROR(driver_name, runtime_name, text) {driver_name, #driver_name, #runtime_name, text}

static const struct Error {
    int status;
    const char *driver_name, *runtime_name, *text;
} errors[] = {
    ERROR(CUDA_SUCCESS, cudaSuccess, "no error"),
    ERROR(CUDA_ERROR_INVALID_VALUE, cudaErrorInvalidValue, "invalid argument"),
    ERROR(CUDA_ERROR_OUT_OF_MEMORY, cudaErrorMemoryAllocation, "out of memory"),
    ERROR(CUDA_ERROR_NOT_INITIALIZED, cudaErrorInitializationError, "initialization error"),
    ERROR(CUDA_ERROR_DEVICE_UNAVAILABLE, cudaErrorDevicesUnavailable,
          "CUDA-capable device(s) is/are busy or unavailable"),
    ERROR(CUDA_ERROR_NO_DEVICE, cudaErrorNoDevice, "no CUDA-capable device is detected"),
    ERROR(CUDA_ERROR_INVALID_DEVICE, cudaErrorInvalidDevice, "invalid device ordinal"),
    ERROR(CUDA_ERROR_INVALID_CONTEXT, cudaErrorDeviceUninitialized, "invalid device context"),
    ERROR(CUDA_ERROR_NO_BINARY_FOR_GPU, cudaErrorNoKernelImageForDevice,
          "no kernel image is available for execution on the device"),
    ERROR(CUDA_ERROR_NOT_READY, cudaErrorNotReady, "device not ready"),
    ERROR(CUDA_ERROR_ILLEGAL_ADDRESS, cudaErrorIllegalAddress,
          "an illegal memory access was encountered"),
    ERROR(CUDA_ERROR_ASSERT, cudaErrorAssert, "device-side assert triggered"),
    ERROR(CUDA_ERROR_LAUNCH_FAILED, cudaErrorLaunchFailure, "unspecified launch failure"),
    ERROR(CUDA_ERROR_UNKNOWN, cudaErrorUnknown, "unknown error"),
};

static const struct Error *error_of(int status) {
    const struct Error *error = errors;
    while (error->status != status && error->status != CUDA_ERROR_UNKNOWN) error++;
    return error;
}

/* After one of these, a process can do nothing more with its GPU. */
bool is_sticky(int status) {
    return status == CUDA_ERROR_ILLEGAL_ADDRESS || status == CUDA_ERROR_ASSERT ||
           status == CUDA_ERROR_LAUNCH_FAILED;
}

const char *error_text(int status) { return error_of(status)->text; }
const char *runtime_error_name(int status) { return error_of(status)->runtime_name; }

CUresult cuGetErrorName(CUresult status, const char **out) {
    *out = error_of(status)->driver_name;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult status, const char **out) {
    *out = error_text(status);
    return CUDA_SUCCESS;
}
