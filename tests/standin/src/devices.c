/* Initialisation, which fixes the cards that a process sees, and what the driver tells of them. */
#include "process.h"

#include <ctype.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

enum { DEFAULT_COMPUTE_CAPABILITY = 89, NO_CARD = -1 };

static bool has_begun, is_fork;
static int visible[MOST_CARDS], visible_count;

/* A word of CUDA_VISIBLE_DEVICES is a card's number, or the start of its UUID. */
static int card_named(const char *word) {
    if (isdigit(*word)) return atoi(word) < card_count() ? atoi(word) : NO_CARD;
    for (int card = 0; card < card_count(); card++) {
        char uuid[64];
        card_uuid_text(card, uuid, sizeof uuid);
        if (strncmp(uuid, word, strlen(word)) == 0) return card;
    }
    return NO_CARD;
}

static void note_fork(void) { is_fork = true; }

static void find_visible_cards(void) {
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    if (list) {
        char *words = strdupa(list), *word;
        while ((word = strsep(&words, ",")) && *word && visible_count < MOST_CARDS) {
            if (card_named(word) == NO_CARD) break;
            visible[visible_count++] = card_named(word);
        }
    } else {
        for (; visible_count < card_count(); visible_count++) visible[visible_count] = visible_count;
    }
    pthread_atfork(NULL, NULL, note_fork);
    has_begun = true;
}

/* As with the real driver, the fork of a process that has initialised CUDA cannot use it. */
int initialise(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_visible_cards);
    if (is_fork) return CUDA_ERROR_NOT_INITIALIZED;
    return visible_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

bool is_initialised(void) { return has_begun && !is_fork && visible_count; }
int device_count(void) { return visible_count; }
int card_of_device(int device) { return visible[device]; }

int check_device(int device) {
    if (!is_initialised()) return CUDA_ERROR_NOT_INITIALIZED;
    return device >= 0 && device < visible_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

/* The sizes are roughly those of an L4. */
int device_attribute(int device, CUdevice_attribute which) {
    int card = visible[device];
    switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
        return is_exclusive(card) ? CU_COMPUTEMODE_EXCLUSIVE_PROCESS : CU_COMPUTEMODE_DEFAULT;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return card_setting(card, "compute_capability", DEFAULT_COMPUTE_CAPABILITY) / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        return card_setting(card, "compute_capability", DEFAULT_COMPUTE_CAPABILITY) % 10;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: return card + 1;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return MOST_THREADS_PER_BLOCK;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return INT32_MAX;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return UINT16_MAX;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return 48 * KIB;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return 99 * KIB;
    case CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return 64 * KIB;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return 1500000;
    case CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT: return 512;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 58;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return 192;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return 4 * MIB;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 1536;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: return 24;
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
    case CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: return 1;
    default: return 0;
    }
}

CUresult cuInit(unsigned flags) {
    HOST_CALL();
    return initialise();
}

CUresult cuDriverGetVersion(int *out) {
    *out = setting("cuda", DRIVER_CUDA_VERSION);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *out) {
    TRY(check_device(0));
    *out = visible_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *out, int device) {
    *out = device;
    return check_device(device);
}

CUresult cuDeviceGetName(char *out, int size, CUdevice device) {
    TRY(check_device(device));
    card_name(visible[device], out, size);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *out, int size, CUdevice device) {
    TRY(check_device(device));
    card_bus_id(visible[device], out, size);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *out, CUdevice_attribute which, CUdevice device) {
    TRY(check_device(device));
    *out = device_attribute(device, which);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *out, CUdevice device) {
    TRY(check_device(device));
    *out = total_bytes(visible[device]);
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *out, CUdevice device, CUdevice peer) {
    *out = false;
    return CUDA_SUCCESS;
}

/* The driver has this call under two names, of which CUDA 13's header hides the older. */
#undef cuDeviceGetUuid
CUresult cuDeviceGetUuid(CUuuid *out, CUdevice device) {
    TRY(check_device(device));
    card_uuid(visible[device], out->bytes);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *out, CUdevice device) { return cuDeviceGetUuid(out, device); }
