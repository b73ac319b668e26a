/* The driver's calls for memory, streams, events and kernels. TensorFlow and JAX use these. */
#include "process.h"

#include <dlfcn.h>
#include <stdio.h>

enum { GRANULARITY = 2 * MIB, MODULE_GLOBAL_BYTES = 64 * KIB };

/* Finds a function by the name that the header gives it. Most are linked with a `_v2` added. */
void *driver_function(const char *name) {
    Dl_info self;
    char newer[200];
    dladdr(driver_function, &self);
    void *library = dlopen(self.dli_fname, RTLD_NOW);
    snprintf(newer, sizeof newer, "%s_v2", name);
    void *function = dlsym(library, newer);
    return function ? function : dlsym(library, name);
}

CUresult cuGetProcAddress(const char *name, void **out, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *found) {
    *out = driver_function(name);
    if (found) *found = *out ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

/* NVIDIA's own libraries ask for tables of private functions. A refusal keeps one that the stand-in
 * does not replace from crashing. */
CUresult cuGetExportTable(const void **out, const CUuuid *which) { return CUDA_ERROR_NOT_FOUND; }

/* Memory. */

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total) {
    DEVICE_CALL();
    return memory_info(free_bytes, total);
}

CUresult cuMemAlloc(CUdeviceptr *out, size_t size) {
    DEVICE_CALL("bytes=%zu device=%d", size, current_device());
    return allocate((void **)out, size, ON_DEVICE, current_device());
}

CUresult cuMemFree(CUdeviceptr start) {
    DEVICE_CALL();
    return release((void *)start);
}

CUresult cuMemHostAlloc(void **out, size_t size, unsigned flags) {
    DEVICE_CALL("bytes=%zu", size);
    return allocate(out, size, PINNED, current_device());
}

CUresult cuMemFreeHost(void *start) { return release(start); }

CUresult cuMemHostRegister(void *start, size_t size, unsigned flags) {
    DEVICE_CALL("bytes=%zu", size);
    return register_host_memory(start, size);
}

CUresult cuMemHostUnregister(void *start) { return release(start); }

/* Reserved addresses are usable at once. So mapping does nothing, and what cuMemCreate returns
 * only counts against the card. */
CUresult cuMemAddressReserve(CUdeviceptr *out, size_t size, size_t alignment, CUdeviceptr wish,
                             unsigned long long flags) {
    return allocate((void **)out, size, ADDRESSES_ONLY, current_device());
}

CUresult cuMemAddressFree(CUdeviceptr start, size_t size) { return release((void *)start); }

CUresult cuMemCreate(CUmemGenericAllocationHandle *out, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags) {
    HOST_CALL("bytes=%zu device=%d", size, properties->location.id);
    bool is_on_device = properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
    return allocate((void **)out, size, is_on_device ? ON_DEVICE : PINNED, properties->location.id);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle memory) { return release((void *)memory); }

CUresult cuMemGetAllocationGranularity(size_t *out, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags flags) {
    *out = GRANULARITY;
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *out, CUpointer_attribute which, CUdeviceptr address) {
    Block block;
    if (!find_block((void *)address, &block)) return CUDA_ERROR_INVALID_VALUE;
    bool is_on_host = block.kind == PINNED || block.kind == REGISTERED;
    if (which == CU_POINTER_ATTRIBUTE_CONTEXT) *(CUcontext *)out = context_of(block.device);
    if (which == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) *(int *)out = block.device;
    if (which == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
        *(unsigned *)out = is_on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    return CUDA_SUCCESS;
}

/* Copies. */

/* XLA reads a loop's condition by copying one byte to the host and then waiting for the stream.
 * No kernel ever makes that byte false, so the wait does, and XLA's loops end before they begin. */
static __thread bool *loop_condition;

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) {
    DEVICE_CALL("bytes=%zu", size);
    return copy((void *)to, from, size);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
    DEVICE_CALL("bytes=%zu", size);
    wait_for_queue();
    return copy(to, (void *)from, size);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    DEVICE_CALL("bytes=%zu", size);
    return copy((void *)to, from, size);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    DEVICE_CALL("bytes=%zu", size);
    copy(to, (void *)from, size);
    loop_condition = size == sizeof(bool) ? to : NULL;
    /* TensorFlow aborts when it branches on a byte that is neither 0 nor 1. */
    if (loop_condition) *loop_condition = *(char *)from && !setting("false_flags", false);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    DEVICE_CALL("bytes=%zu", size);
    return copy((void *)to, (void *)from, size);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t size, CUstream stream) {
    DEVICE_CALL("bytes=%zu", size);
    return copy((void *)to, (void *)from, size);
}

CUresult cuMemsetD8Async(CUdeviceptr start, unsigned char byte, size_t size, CUstream stream) {
    DEVICE_CALL();
    return fill((void *)start, byte, size);
}

CUresult cuMemsetD32Async(CUdeviceptr start, unsigned word, size_t count, CUstream stream) {
    DEVICE_CALL();
    if (!word) return fill((void *)start, 0, count * sizeof word);
    while (count--) ((unsigned *)start)[count] = word;
    return CUDA_SUCCESS;
}

/* Streams and events. */

CUresult cuCtxSynchronize(void) {
    DEVICE_CALL();
    return wait_for_queue();
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    *least = LEAST_PRIORITY;
    *greatest = GREATEST_PRIORITY;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *out, unsigned flags) {
    DEVICE_CALL();
    RETURN_HANDLE(out);
}

CUresult cuStreamCreateWithPriority(CUstream *out, unsigned flags, int priority) {
    DEVICE_CALL();
    RETURN_HANDLE(out);
}

CUresult cuStreamSynchronize(CUstream stream) {
    DEVICE_CALL();
    if (loop_condition) *loop_condition = false;
    loop_condition = NULL;
    return wait_for_queue();
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *out) {
    *out = CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *out, unsigned flags) { RETURN_HANDLE(out); }

CUresult cuEventRecord(CUevent event, CUstream stream) {
    DEVICE_CALL();
    loop_condition = NULL; /* A copy that ends with an event is an ordinary one. */
    return record_event(event);
}

/* This is polled in a loop, so it is not logged. */
CUresult cuEventQuery(CUevent event) {
    TRY(sticky_error());
    return query_event(event);
}

CUresult cuEventSynchronize(CUevent event) {
    DEVICE_CALL();
    return wait_for_event(event);
}

CUresult cuEventElapsedTime(float *out, CUevent start, CUevent end) {
    return elapsed_ms(out, start, end);
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn run, void *data) {
    DEVICE_CALL();
    loop_condition = NULL; /* A copy that ends with a callback is an ordinary one. */
    return launch_host_function(run, data);
}

/* Kernels. */

CUresult cuModuleLoadData(CUmodule *out, const void *image) {
    DEVICE_CALL();
    RETURN_HANDLE(out);
}

CUresult cuModuleLoadFatBinary(CUmodule *out, const void *image) {
    DEVICE_CALL();
    RETURN_HANDLE(out);
}

CUresult cuModuleLoadDataEx(CUmodule *out, const void *image, unsigned count,
                            CUjit_option *options, void **values) {
    DEVICE_CALL();
    RETURN_HANDLE(out);
}

CUresult cuModuleGetFunction(CUfunction *out, CUmodule module, const char *name) {
    RETURN_HANDLE(out);
}

CUresult cuModuleGetGlobal(CUdeviceptr *out, size_t *size, CUmodule module, const char *name) {
    if (size) *size = MODULE_GLOBAL_BYTES;
    if (!out) return CUDA_SUCCESS;
    return allocate((void **)out, MODULE_GLOBAL_BYTES, ADDRESSES_ONLY, current_device());
}

CUresult cuFuncGetAttribute(int *out, CUfunction_attribute which, CUfunction function) {
    *out = which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? MOST_THREADS_PER_BLOCK : 0;
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *out, CUfunction function, int threads,
                                                     size_t shared_bytes) {
    *out = RESIDENT_BLOCKS;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z,
                        unsigned shared_bytes, CUstream stream, void **arguments, void **extra) {
    DEVICE_CALL();
    return launch_kernel();
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments,
                          void **extra) {
    DEVICE_CALL();
    return launch_kernel();
}
