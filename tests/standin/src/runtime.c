/* The CUDA runtime, which torch uses for everything, and TensorFlow to launch its kernels. */
#include "process.h"

#include <cuda_runtime_api.h>

/* Errors and versions. */

const char *cudaGetErrorString(cudaError_t status) { return error_text(status); }

const char *cudaGetErrorName(cudaError_t status) { return runtime_error_name(status); }

cudaError_t cudaGetLastError(void) { return last_error(true); }

cudaError_t cudaPeekAtLastError(void) { return last_error(false); }

cudaError_t cudaDriverGetVersion(int *out) { return (int)cuDriverGetVersion(out); }

cudaError_t cudaRuntimeGetVersion(int *out) {
    *out = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **out, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *found) {
    *out = driver_function(name);
    if (found) *found = *out ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
    return cudaSuccess;
}

/* Devices. */

cudaError_t cudaGetDeviceCount(int *out) {
    *out = 0;
    HOST_CALL();
    TRY(initialise());
    *out = device_count();
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *out) {
    *out = current_device();
    return initialise();
}

cudaError_t cudaSetDevice(int device) {
    HOST_CALL("device=%d", device);
    return use_device(device);
}

cudaError_t cudaDeviceGetAttribute(int *out, enum cudaDeviceAttr which, int device) {
    TRY(initialise());
    return (int)cuDeviceGetAttribute(out, (int)which, device);
}

cudaError_t cudaDeviceCanAccessPeer(int *out, int device, int peer) {
    return (int)cuDeviceCanAccessPeer(out, device, peer);
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *out, int device) {
    TRY(initialise());
    TRY(check_device(device));
    int card = card_of_device(device);
#define OF(name) device_attribute(device, CU_DEVICE_ATTRIBUTE_##name)
    *out = (struct cudaDeviceProp){
        .totalGlobalMem = total_bytes(card),
        .major = OF(COMPUTE_CAPABILITY_MAJOR),
        .minor = OF(COMPUTE_CAPABILITY_MINOR),
        .pciBusID = OF(PCI_BUS_ID),
        .warpSize = OF(WARP_SIZE),
        .multiProcessorCount = OF(MULTIPROCESSOR_COUNT),
        .maxThreadsPerBlock = OF(MAX_THREADS_PER_BLOCK),
        .maxThreadsPerMultiProcessor = OF(MAX_THREADS_PER_MULTIPROCESSOR),
        .maxBlocksPerMultiProcessor = OF(MAX_BLOCKS_PER_MULTIPROCESSOR),
        .maxThreadsDim = {OF(MAX_BLOCK_DIM_X), OF(MAX_BLOCK_DIM_Y), OF(MAX_BLOCK_DIM_Z)},
        .maxGridSize = {OF(MAX_GRID_DIM_X), OF(MAX_GRID_DIM_Y), OF(MAX_GRID_DIM_Z)},
        .sharedMemPerBlock = OF(MAX_SHARED_MEMORY_PER_BLOCK),
        .sharedMemPerBlockOptin = OF(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        .sharedMemPerMultiprocessor = OF(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
        .regsPerBlock = OF(MAX_REGISTERS_PER_BLOCK),
        .regsPerMultiprocessor = OF(MAX_REGISTERS_PER_MULTIPROCESSOR),
        .l2CacheSize = OF(L2_CACHE_SIZE),
    };
#undef OF
    card_name(card, out->name, sizeof out->name);
    card_uuid(card, out->uuid.bytes);
    return cudaSuccess;
}

/* Memory. */

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total) {
    DEVICE_CALL();
    return memory_info(free_bytes, total);
}

cudaError_t cudaMalloc(void **out, size_t size) {
    DEVICE_CALL("bytes=%zu device=%d", size, current_device());
    return allocate(out, size, ON_DEVICE, current_device());
}

cudaError_t cudaFree(void *start) {
    DEVICE_CALL();
    return release(start);
}

cudaError_t cudaHostAlloc(void **out, size_t size, unsigned flags) {
    DEVICE_CALL("bytes=%zu", size);
    return allocate(out, size, PINNED, current_device());
}

cudaError_t cudaMallocHost(void **out, size_t size) { return cudaHostAlloc(out, size, 0); }

cudaError_t cudaFreeHost(void *start) { return release(start); }

cudaError_t cudaHostRegister(void *start, size_t size, unsigned flags) {
    DEVICE_CALL("bytes=%zu", size);
    return register_host_memory(start, size);
}

cudaError_t cudaHostUnregister(void *start) { return release(start); }

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *out, const void *address) {
    Block block;
    TRY(initialise());
    *out = (struct cudaPointerAttributes){.type = cudaMemoryTypeUnregistered};
    if (!find_block(address, &block)) return cudaSuccess;
    bool is_on_host = block.kind == PINNED || block.kind == REGISTERED;
    out->type = is_on_host ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
    out->device = block.device;
    out->devicePointer = (void *)address;
    out->hostPointer = is_on_host ? (void *)address : NULL;
    return cudaSuccess;
}

/* Copies. */

static const char *direction(enum cudaMemcpyKind kind) {
    switch (kind) {
    case cudaMemcpyHostToDevice: return "HtoD";
    case cudaMemcpyDeviceToHost: return "DtoH";
    case cudaMemcpyDeviceToDevice: return "DtoD";
    default: return "other";
    }
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind) {
    DEVICE_CALL("bytes=%zu direction=%s", size, direction(kind));
    wait_for_queue();
    return copy(to, from, size);
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    DEVICE_CALL("bytes=%zu direction=%s", size, direction(kind));
    return copy(to, from, size);
}

cudaError_t cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device,
                                size_t size, cudaStream_t stream) {
    DEVICE_CALL("bytes=%zu", size);
    return copy(to, from, size);
}

cudaError_t cudaMemsetAsync(void *start, int byte, size_t size, cudaStream_t stream) {
    DEVICE_CALL();
    return fill(start, byte, size);
}

/* Streams and events. */

cudaError_t cudaDeviceSynchronize(void) {
    DEVICE_CALL();
    return wait_for_queue();
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    return (int)cuCtxGetStreamPriorityRange(least, greatest);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *out, unsigned flags) {
    DEVICE_CALL();
    RETURN_HANDLE(out);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *out, unsigned flags, int priority) {
    DEVICE_CALL();
    RETURN_HANDLE(out);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    DEVICE_CALL();
    return wait_for_queue();
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    DEVICE_CALL();
    return query_queue();
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *out) {
    *out = cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *out, unsigned flags) {
    DEVICE_CALL();
    RETURN_HANDLE(out);
}

cudaError_t cudaEventCreate(cudaEvent_t *out) { return cudaEventCreateWithFlags(out, 0); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    DEVICE_CALL();
    return record_event(event);
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
    return cudaEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event) { return (int)cuEventQuery(event); }

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    DEVICE_CALL();
    return wait_for_event(event);
}

cudaError_t cudaEventElapsedTime(float *out, cudaEvent_t start, cudaEvent_t end) {
    return elapsed_ms(out, start, end);
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t run, void *data) {
    DEVICE_CALL();
    return launch_host_function(run, data);
}

/* Kernels. */

cudaError_t cudaGetFuncBySymbol(cudaFunction_t *out, const void *symbol) {
    *out = (void *)symbol;
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *out, const void *function) {
    *out = (struct cudaFuncAttributes){
        .maxThreadsPerBlock = MOST_THREADS_PER_BLOCK,
        .numRegs = 32,
        .ptxVersion = 80,
        .binaryVersion = 80,
    };
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int *out, const void *function, int threads, size_t shared_bytes, unsigned flags) {
    *out = RESIDENT_BLOCKS;
    return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void *function, dim3 grid, dim3 block, void **arguments,
                             size_t shared_bytes, cudaStream_t stream) {
    DEVICE_CALL();
    return launch_kernel();
}

/* The other ways to launch a kernel are logged under that name too, so that a test needs only one. */
static cudaError_t launch(void) {
    return cudaLaunchKernel(NULL, (dim3){}, (dim3){}, NULL, 0, NULL);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *function,
                                void **arguments) {
    return launch();
}

int __cudaLaunchKernel(void) { return launch(); }

/* NVIDIA's compiler emits these calls for each kernel. Tens of thousands are made while a framework
 * is imported, so they are not logged. */
void *__cudaRegisterFatBinary(void *image) { return image; }

void __cudaRegisterFatBinaryEnd(void) {}
void __cudaUnregisterFatBinary(void) {}
void __cudaRegisterFunction(void) {}
void __cudaRegisterVar(void) {}
int __cudaGetKernel(void) { return cudaSuccess; }
int __cudaPushCallConfiguration(void) { return cudaSuccess; }
int __cudaPopCallConfiguration(void) { return cudaSuccess; }
