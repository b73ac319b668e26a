/* One asynchronous queue serves all streams. A kernel computes nothing: it only moves the time at
 * which the queue will be empty, and a wait sleeps until then. */
#include "process.h"

#include <pthread.h>
#include <unistd.h>

enum { DEFAULT_KERNEL_US = 5, DEFAULT_TIMESTEP_US = 20, POLL_US = 50 };

struct CUevent_st {
    double due;
};

typedef struct Job {
    double due;
    void (*run)(void *);
    void *data;
    struct Job *next;
} Job;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_jobs = PTHREAD_COND_INITIALIZER;
static _Atomic double busy_until;
static Job *_Atomic first_job, *last_job;

static void sleep_until(double time) {
    for (double left; (left = time - now()) > 0;) usleep(left * 1e6);
}

static int work(double microseconds) {
    double time = now(), seconds = microseconds / 1e6;
    pthread_mutex_lock(&mutex);
    busy_until = MAX(busy_until, time) + seconds;
    pthread_mutex_unlock(&mutex);
    add_busy_time(card_of_device(current_device()), seconds);
    return CUDA_SUCCESS;
}

int launch_kernel(void) { return work(setting("kernel_us", DEFAULT_KERNEL_US)); }

int launch_timesteps(long count) {
    return work(count * setting("timestep_us", DEFAULT_TIMESTEP_US));
}

/* A job stays in the list while it runs, so that a wait for the queue includes it. */
static void *run_jobs(void *unused) {
    pthread_mutex_lock(&mutex);
    for (;;) {
        while (!first_job) pthread_cond_wait(&has_jobs, &mutex);
        Job *job = first_job;
        pthread_mutex_unlock(&mutex);
        sleep_until(job->due);
        job->run(job->data);
        pthread_mutex_lock(&mutex);
        first_job = job->next;
        free(job);
    }
    return NULL;
}

int launch_host_function(void (*run)(void *), void *data) {
    static pthread_t thread;
    Job *job = malloc(sizeof *job);
    *job = (Job){busy_until, run, data};
    pthread_mutex_lock(&mutex);
    if (first_job) last_job->next = job;
    else first_job = job;
    last_job = job;
    if (!thread) pthread_create(&thread, NULL, run_jobs, NULL);
    pthread_cond_signal(&has_jobs);
    pthread_mutex_unlock(&mutex);
    return CUDA_SUCCESS;
}

int query_queue(void) {
    return first_job || busy_until > now() ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

int wait_for_queue(void) {
    sleep_until(busy_until);
    while (first_job) usleep(POLL_US);
    return CUDA_SUCCESS;
}

int record_event(CUevent event) {
    double time = now();
    event->due = MAX(busy_until, time);
    return CUDA_SUCCESS;
}

int query_event(CUevent event) { return event->due > now() ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS; }

int wait_for_event(CUevent event) {
    sleep_until(event->due);
    return CUDA_SUCCESS;
}

int elapsed_ms(float *out, CUevent start, CUevent end) {
    *out = 1e3 * (end->due - start->due);
    return query_event(end);
}
