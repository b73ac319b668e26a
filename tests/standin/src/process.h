/* What CUDA knows in one process. The driver and the runtime give an error the same number, so the
 * functions here return the driver's statuses to both. */
#pragma once

#include "machine.h"

#include <cuda.h>
#include <stdlib.h>

/* Returns from the calling function unless a status is success. */
#define TRY(status)                                                                                \
    do {                                                                                           \
        int failure = (status);                                                                    \
        if (failure) return failure;                                                               \
    } while (0)

/* Each takes an optional format and values for the log, and returns early if the call fails.
 * HOST_CALL begins a call that works without a context. DEVICE_CALL begins one that needs it. */
#define HOST_CALL(...) TRY(host_call(__func__, "" __VA_ARGS__))
#define DEVICE_CALL(...) TRY(device_call(__func__, "" __VA_ARGS__))

/* Callers never look into a handle, and the stand-in keeps no more than this in one. */
enum { HANDLE_BYTES = 128 };
#define RETURN_HANDLE(out) return *(out) = calloc(1, HANDLE_BYTES), 0

/* calls.c */
int host_call(const char *name, const char *format, ...);
int device_call(const char *name, const char *format, ...);
int generated_call(const char *name);
int sticky_error(void);
int last_error(bool clears);

/* errors.c */
bool is_sticky(int status);
const char *error_text(int status);
const char *runtime_error_name(int status);

/* devices.c */
enum { MOST_THREADS_PER_BLOCK = 1024, RESIDENT_BLOCKS = 2 };
enum { LEAST_PRIORITY = 0, GREATEST_PRIORITY = -5 };
int initialise(void);
bool is_initialised(void);
int device_count(void);
int check_device(int device);
int card_of_device(int device);
int device_attribute(int device, CUdevice_attribute which);

/* contexts.c */
CUcontext context_of(int device);
int current_device(void);
int use_device(int device);
int ensure_context(void);

/* memory.c */
typedef enum { ON_DEVICE, PINNED, REGISTERED, ADDRESSES_ONLY } Kind;
typedef struct Block {
    char *start;
    size_t size;
    Kind kind;
    int device;
    struct Block *next;
} Block;

int allocate(void **out, size_t size, Kind kind, int device);
int register_host_memory(void *start, size_t size);
int release(void *start);
void release_all(int device);
bool find_block(const void *address, Block *out);
int memory_info(size_t *free_bytes, size_t *total);
int copy(void *to, const void *from, size_t size);
int fill(void *start, int byte, size_t size);

/* queue.c */
int launch_kernel(void);
int launch_timesteps(long count);
int launch_host_function(void (*run)(void *), void *data);
int query_queue(void);
int wait_for_queue(void);
int record_event(CUevent event);
int query_event(CUevent event);
int wait_for_event(CUevent event);
int elapsed_ms(float *out, CUevent start, CUevent end);

/* driver.c */
void *driver_function(const char *name);
