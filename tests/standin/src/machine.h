/* What all processes on one stand-in share: its settings and its cards. None of it needs NVIDIA's
 * headers. A "card" is numbered as by nvidia-smi, and a "device" as by CUDA in one process. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define KIB 1024
#define MIB (1024LL * KIB)

enum { MOST_CARDS = 8, MOST_PROCESSES = 256, UUID_BYTES = 16 };
enum { DRIVER_CUDA_VERSION = 13000 };

/* settings.c */
const char *path_in_folder(const char *name, char *out);
long setting(const char *name, long otherwise);
long card_setting(int card, const char *name, long otherwise);
double now(void);

/* cards.c */
typedef struct {
    pid_t pid;
    int64_t bytes;
} Holding;

int card_count(void);
void card_name(int card, char *out, size_t size);
void card_uuid(int card, char bytes[UUID_BYTES]);
void card_uuid_text(int card, char *out, size_t size);
void card_bus_id(int card, char *out, size_t size);
bool is_exclusive(int card);
int64_t context_bytes(void);
int64_t total_bytes(int card);
int64_t used_bytes(int card);
int holdings(int card, Holding out[MOST_PROCESSES]);
bool take_memory(int card, int64_t bytes);
void return_memory(int card, int64_t bytes);
void add_busy_time(int card, double seconds);
double busy_time(int card);
