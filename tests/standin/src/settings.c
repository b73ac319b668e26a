/* Each setting is a file in the folder $STANDIN, so that a test can change it while processes run. */
#include "machine.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* `out` must hold PATH_MAX bytes. */
const char *path_in_folder(const char *name, char *out) {
    const char *folder = getenv("STANDIN");
    if (!folder) {
        fputs("The stand-in for NVIDIA's libraries needs a folder in $STANDIN.\n", stderr);
        abort();
    }
    snprintf(out, PATH_MAX, "%s/%s", folder, name);
    return out;
}

long setting(const char *name, long otherwise) {
    char file_name[NAME_MAX], path[PATH_MAX];
    snprintf(file_name, sizeof file_name, "standin-%s", name);
    FILE *file = fopen(path_in_folder(file_name, path), "re");
    if (!file) return otherwise;
    long value;
    if (fscanf(file, "%ld", &value) != 1) value = otherwise;
    fclose(file);
    return value;
}

/* The setting NAME.CARD overrides NAME for one card. */
long card_setting(int card, const char *name, long otherwise) {
    char own_name[NAME_MAX];
    snprintf(own_name, sizeof own_name, "%s.%d", name, card);
    return setting(own_name, setting(name, otherwise));
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}
