/* The cards, and a ledger of each process's memory on them, which is a file that all of them map.
 *
 * A process holds a lock on the byte of that file whose offset is its slot's number. The system
 * drops the lock when the process dies, and does not pass it to a fork, just as the driver treats
 * a process's memory. So a slot counts for exactly as long as its byte is locked. */
#include "machine.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { DEFAULT_MIB = 4096, DEFAULT_CONTEXT_MIB = 300 };
enum { NO_SLOT = -1, WHOLE_LEDGER_BYTE = MOST_PROCESSES };

static struct {
    int64_t busy_ns[MOST_CARDS];
    struct {
        pid_t pid;
        int64_t bytes[MOST_CARDS];
    } slots[MOST_PROCESSES];
} *ledger;
static int file, own_slot = NO_SLOT;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

int card_count(void) { return MIN(setting("gpus", 1), MOST_CARDS); }
bool is_exclusive(int card) { return card_setting(card, "exclusive", false); }
int64_t context_bytes(void) { return setting("context_mib", DEFAULT_CONTEXT_MIB) * MIB; }
int64_t total_bytes(int card) { return card_setting(card, "mib", DEFAULT_MIB) * MIB; }

void card_name(int card, char *out, size_t size) {
    bool has_markup = card_setting(card, "markup_in_name", false);
    snprintf(out, size, has_markup ? "Stand-in <b>GPU</b>" : "Stand-in GPU");
}

void card_uuid(int card, char bytes[UUID_BYTES]) {
    memset(bytes, 0, UUID_BYTES);
    bytes[0] = card + 1;
}

void card_uuid_text(int card, char *out, size_t size) {
    snprintf(out, size, "GPU-%02x000000-0000-0000-0000-000000000000", card + 1);
}

void card_bus_id(int card, char *out, size_t size) {
    snprintf(out, size, "0000:%02x:00.0", card + 1);
}

static void forget_the_parent(void) {
    own_slot = NO_SLOT;
    pthread_mutex_init(&mutex, NULL);
}

static void map_ledger(void) {
    char path[PATH_MAX];
    file = open(path_in_folder("standin.cards", path), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0 || ftruncate(file, sizeof *ledger)) abort();
    ledger = mmap(NULL, sizeof *ledger, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    pthread_atfork(NULL, NULL, forget_the_parent);
}

static void open_ledger(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, map_ledger);
}

static bool lock_byte(int command, short type, int offset) {
    struct flock lock = {.l_type = type, .l_start = offset, .l_len = 1};
    return fcntl(file, command, &lock) == 0;
}

static bool is_held(int slot) {
    struct flock lock = {.l_type = F_WRLCK, .l_start = slot, .l_len = 1};
    return slot == own_slot || (fcntl(file, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK);
}

static void claim_slot(void) {
    for (int slot = 0; slot < MOST_PROCESSES; slot++) {
        if (ledger->slots[slot].pid && is_held(slot)) continue;
        memset(&ledger->slots[slot], 0, sizeof ledger->slots[slot]);
        if (!lock_byte(F_SETLK, F_WRLCK, slot)) continue;
        ledger->slots[slot].pid = getpid();
        own_slot = slot;
        return;
    }
    abort();
}

/* Lists the living processes that have memory on a card, and returns their number. */
int holdings(int card, Holding out[MOST_PROCESSES]) {
    int count = 0;
    open_ledger();
    for (int slot = 0; slot < MOST_PROCESSES; slot++) {
        Holding holding = {ledger->slots[slot].pid, ledger->slots[slot].bytes[card]};
        if (holding.bytes && is_held(slot)) out[count++] = holding;
    }
    return count;
}

int64_t used_bytes(int card) {
    Holding all[MOST_PROCESSES];
    int64_t sum = card_setting(card, "taken_mib", 0) * MIB;
    for (int n = holdings(card, all); n--;) sum += all[n].bytes;
    return sum;
}

/* Returns whether the card had that much free. */
bool take_memory(int card, int64_t bytes) {
    open_ledger();
    pthread_mutex_lock(&mutex);
    lock_byte(F_SETLKW, F_WRLCK, WHOLE_LEDGER_BYTE);
    if (own_slot == NO_SLOT) claim_slot();
    bool fits = bytes >= 0 && bytes <= total_bytes(card) - used_bytes(card);
    if (fits) ledger->slots[own_slot].bytes[card] += bytes;
    lock_byte(F_SETLK, F_UNLCK, WHOLE_LEDGER_BYTE);
    pthread_mutex_unlock(&mutex);
    return fits;
}

void return_memory(int card, int64_t bytes) {
    pthread_mutex_lock(&mutex);
    if (own_slot != NO_SLOT) ledger->slots[own_slot].bytes[card] -= bytes;
    pthread_mutex_unlock(&mutex);
}

void add_busy_time(int card, double seconds) {
    open_ledger();
    __atomic_add_fetch(&ledger->busy_ns[card], (int64_t)(seconds * 1e9), __ATOMIC_RELAXED);
}

double busy_time(int card) {
    open_ledger();
    return ledger->busy_ns[card] / 1e9;
}
