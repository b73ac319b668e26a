/* What every call goes through: it is logged, and fails if a test has asked for that. */
#include "process.h"

#include <cudnn.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LONGEST_DETAILS = 200, CUBLAS_STATUS_EXECUTION_FAILED = 13 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int log_file = -1;
static int poison; /* This is the sticky error that the process has met, if any. */
static __thread int runtime_error;

/* The file `standin.fail` holds "FUNCTION NTH STATUS", and then the pids that are spared. */
static struct {
    struct stat file;
    char function[100];
    long nth, seen;
    int status;
} injected;

static void forget_the_parent(void) {
    pthread_mutex_init(&mutex, NULL);
    memset(&injected, 0, sizeof injected);
    log_file = -1;
    poison = 0;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_the_parent);
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static bool is_runtimes(const char *name) {
    return starts_with(name, "cuda") || starts_with(name, "__cuda");
}

static bool is_drivers(const char *name) {
    return starts_with(name, "cu") && name[2] >= 'A' && name[2] <= 'Z';
}

static void write_log(const char *name, const char *details) {
    char path[PATH_MAX], line[2 * LONGEST_DETAILS];
    if (log_file < 0) {
        int flags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC;
        log_file = open(path_in_folder("standin.calls", path), flags, 0600);
    }
    int size = snprintf(line, sizeof line, "%d %s %s\n", getpid(), name, details);
    if (write(log_file, line, size) < 0) log_file = -1;
}

static void read_injection(const char *path) {
    injected.seen = injected.function[0] = 0;
    FILE *file = fopen(path, "re");
    if (!file) return;
    if (fscanf(file, "%99s %ld %d", injected.function, &injected.nth, &injected.status) != 3)
        injected.function[0] = 0;
    for (pid_t spared; fscanf(file, "%d", &spared) == 1;)
        if (spared == getpid()) injected.function[0] = 0;
    fclose(file);
}

static int injected_status(const char *name) {
    char path[PATH_MAX];
    struct stat file;
    if (stat(path_in_folder("standin.fail", path), &file)) return 0;
    if (file.st_ino != injected.file.st_ino ||
        memcmp(&file.st_mtim, &injected.file.st_mtim, sizeof file.st_mtim)) {
        injected.file = file;
        read_injection(path);
    }
    if (strcmp(name, injected.function)) return 0;
    return ++injected.seen >= injected.nth ? injected.status : 0;
}

/* cuDNN and cuBLAS have statuses of their own for a CUDA error, and the runtime remembers it. */
static int reported(const char *name, int cuda_status) {
    if (!cuda_status) return 0;
    if (starts_with(name, "cudnn")) return CUDNN_STATUS_EXECUTION_FAILED;
    if (starts_with(name, "cublas")) return CUBLAS_STATUS_EXECUTION_FAILED;
    if (is_runtimes(name)) runtime_error = cuda_status;
    return cuda_status;
}

static int begin(const char *name, const char *details) {
    pthread_mutex_lock(&mutex);
    write_log(name, details);
    int status = injected_status(name);
    if (is_sticky(status) && !poison) poison = status;
    pthread_mutex_unlock(&mutex);
    return is_sticky(status) || is_runtimes(name) ? reported(name, status) : status;
}

#define FORMAT_DETAILS(details, format)                                                            \
    char details[LONGEST_DETAILS];                                                                 \
    va_list values;                                                                                \
    va_start(values, format);                                                                      \
    vsnprintf(details, sizeof details, format, values);                                            \
    va_end(values)

int host_call(const char *name, const char *format, ...) {
    FORMAT_DETAILS(details, format);
    return begin(name, details);
}

/* The driver wants a current context. The libraries above it make one when they first need it. */
int device_call(const char *name, const char *format, ...) {
    FORMAT_DETAILS(details, format);
    TRY(begin(name, details));
    if (poison) return reported(name, poison);
    if (!is_drivers(name)) return reported(name, ensure_context());
    if (!is_initialised()) return CUDA_ERROR_NOT_INITIALIZED;
    CUcontext context;
    cuCtxGetCurrent(&context);
    return context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

/* This is the whole of each function that the stand-in does not define. */
int generated_call(const char *name) {
    TRY(begin(name, ""));
    return is_drivers(name) || is_runtimes(name) ? reported(name, poison) : 0;
}

int sticky_error(void) { return poison; }

int last_error(bool clears) {
    int status = poison ? poison : runtime_error;
    if (clears) runtime_error = 0;
    return status;
}
