/* A device's memory is the host's, so copies are real. Only pages that are written to cost any. */
#include "process.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static Block *blocks;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void remember(Block block) {
    Block *kept = malloc(sizeof block);
    pthread_mutex_lock(&mutex);
    *kept = block;
    kept->next = blocks;
    blocks = kept;
    pthread_mutex_unlock(&mutex);
}

/* A mapping is a byte longer than its block, since none can be empty. */
int allocate(void **out, size_t size, Kind kind, int device) {
    int card = card_of_device(device);
    if (kind == ON_DEVICE && !take_memory(card, size)) return CUDA_ERROR_OUT_OF_MEMORY;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *start = mmap(NULL, size + 1, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (start == MAP_FAILED) {
        if (kind == ON_DEVICE) return_memory(card, size);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    remember((Block){start, size, kind, device});
    *out = start;
    return CUDA_SUCCESS;
}

int register_host_memory(void *start, size_t size) {
    remember((Block){start, size, REGISTERED, current_device()});
    return CUDA_SUCCESS;
}

static void unlink_block(Block **link) {
    Block *block = *link;
    *link = block->next;
    if (block->kind == ON_DEVICE) return_memory(card_of_device(block->device), block->size);
    if (block->kind != REGISTERED) munmap(block->start, block->size + 1);
    free(block);
}

int release(void *start) {
    pthread_mutex_lock(&mutex);
    Block **link = &blocks;
    while (*link && (*link)->start != start) link = &(*link)->next;
    if (*link) unlink_block(link);
    pthread_mutex_unlock(&mutex);
    return CUDA_SUCCESS;
}

void release_all(int device) {
    pthread_mutex_lock(&mutex);
    for (Block **link = &blocks; *link;) {
        if ((*link)->kind == ON_DEVICE && (*link)->device == device) unlink_block(link);
        else link = &(*link)->next;
    }
    pthread_mutex_unlock(&mutex);
}

static bool holds(const Block *block, const char *address) {
    return address >= block->start && address < block->start + MAX(block->size, 1);
}

bool find_block(const void *address, Block *out) {
    pthread_mutex_lock(&mutex);
    Block *block = blocks;
    while (block && !holds(block, address)) block = block->next;
    if (block) *out = *block;
    pthread_mutex_unlock(&mutex);
    return block;
}

int memory_info(size_t *free_bytes, size_t *total) {
    int card = card_of_device(current_device());
    int64_t all = total_bytes(card), left = all - used_bytes(card);
    *total = all;
    *free_bytes = MAX(left, 0);
    return CUDA_SUCCESS;
}

/* Large ranges of zeros are made by dropping their pages, so that a test can fill a card without
 * filling the host. Registered memory is only written to, since it may be anybody's mapping. */
int fill(void *start, int byte, size_t size) {
    Block block;
    if (byte || size < MIB || !find_block(start, &block) || block.kind == REGISTERED) {
        memset(start, byte, size);
        return CUDA_SUCCESS;
    }
    size_t page = getpagesize(), head = -(uintptr_t)start % page;
    size_t middle = (size - head) / page * page;
    memset(start, 0, head);
    madvise((char *)start + head, middle, MADV_DONTNEED);
    memset((char *)start + head + middle, 0, size - head - middle);
    return CUDA_SUCCESS;
}

int copy(void *to, const void *from, size_t size) {
    memmove(to, from, size);
    return CUDA_SUCCESS;
}
