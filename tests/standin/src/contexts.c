/* Each device's primary context, which costs memory on its card, and each thread's current one. */
#include "process.h"

#include <pthread.h>

enum { DEEPEST_STACK = 32 };

static struct CUctx_st {
    int references;
    bool is_held_by_runtime;
    int64_t bytes;
} contexts[MOST_CARDS];
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* A thread's current context is stack[depth]. */
static __thread CUcontext stack[DEEPEST_STACK];
static __thread int depth;

CUcontext context_of(int device) { return &contexts[device]; }
int current_device(void) { return stack[depth] ? stack[depth] - contexts : 0; }

static int retain(int device) {
    CUcontext context = context_of(device);
    if (!context->references) {
        Holding others[MOST_PROCESSES];
        int card = card_of_device(device);
        if (is_exclusive(card) && holdings(card, others)) return CUDA_ERROR_DEVICE_UNAVAILABLE;
        context->bytes = context_bytes();
        if (!take_memory(card, context->bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
    }
    context->references++;
    return CUDA_SUCCESS;
}

/* The runtime takes one reference to the context of each device that it uses, and keeps it. */
int use_device(int device) {
    TRY(initialise());
    TRY(check_device(device));
    CUcontext context = context_of(device);
    pthread_mutex_lock(&mutex);
    int status = context->is_held_by_runtime ? CUDA_SUCCESS : retain(device);
    context->is_held_by_runtime = !status;
    pthread_mutex_unlock(&mutex);
    if (!status) stack[depth] = context;
    return status;
}

int ensure_context(void) { return use_device(current_device()); }

CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device) {
    HOST_CALL("device=%d", device);
    TRY(check_device(device));
    pthread_mutex_lock(&mutex);
    int status = retain(device);
    pthread_mutex_unlock(&mutex);
    *out = status ? NULL : context_of(device);
    return status;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    HOST_CALL("device=%d", device);
    TRY(check_device(device));
    CUcontext context = context_of(device);
    pthread_mutex_lock(&mutex);
    int status = context->references ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
    if (!status && !--context->references) {
        release_all(device);
        return_memory(card_of_device(device), context->bytes);
        context->is_held_by_runtime = false;
    }
    pthread_mutex_unlock(&mutex);
    return status;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *is_active) {
    TRY(check_device(device));
    *flags = 0;
    *is_active = contexts[device].references > 0;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *out) {
    *out = stack[depth];
    return check_device(0);
}

CUresult cuCtxSetCurrent(CUcontext context) {
    TRY(check_device(0));
    stack[depth] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    TRY(check_device(0));
    if (!context || depth + 1 == DEEPEST_STACK) return CUDA_ERROR_INVALID_VALUE;
    stack[++depth] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *out) {
    TRY(check_device(0));
    if (!stack[depth]) return CUDA_ERROR_INVALID_CONTEXT;
    if (out) *out = stack[depth];
    stack[depth] = NULL;
    depth = MAX(depth - 1, 0);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *out) {
    TRY(check_device(0));
    *out = current_device();
    return stack[depth] ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

/* The driver keeps the first names of these calls, which the header hides behind their `_v2`. */
#undef cuCtxPushCurrent
#undef cuCtxPopCurrent
#undef cuDevicePrimaryCtxRelease
CUresult cuCtxPushCurrent(CUcontext context) { return cuCtxPushCurrent_v2(context); }
CUresult cuCtxPopCurrent(CUcontext *out) { return cuCtxPopCurrent_v2(out); }
CUresult cuDevicePrimaryCtxRelease(CUdevice device) { return cuDevicePrimaryCtxRelease_v2(device); }
