/* NVML, the library behind nvidia-smi. It reads the cards, and settings override its readings. */
#include "nvml.h"
#include "machine.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { UNSET = -1, PCIE_GENERATION = 4, PCIE_LANES = 16 };
enum { HOST_PID_OFFSET = 5000000 }; /* This is above any pid that Linux gives. */

/* A null handle means no device, so a handle is the card's number plus one. */
static nvmlDevice_t handle_of(int card) { return card + 1; }
static int card_of(nvmlDevice_t device) { return device - 1; }

static long device_setting(nvmlDevice_t device, const char *name, long otherwise) {
    return card_setting(card_of(device), name, otherwise);
}

static bool is_lost(nvmlDevice_t device) { return device_setting(device, "lost", false); }

static void fall_ill(void) {
    while (setting("hang", false)) sleep(1);
    if (setting("segfault", false)) raise(SIGSEGV);
}

nvmlReturn_t nvmlInit_v2(void) {
    fall_ill();
    return setting("init_error", NVML_SUCCESS);
}

nvmlReturn_t nvmlInit(void) { return nvmlInit_v2(); }
nvmlReturn_t nvmlInitWithFlags(unsigned flags) { return nvmlInit_v2(); }
nvmlReturn_t nvmlShutdown(void) { return NVML_SUCCESS; }
const char *nvmlErrorString(nvmlReturn_t status) { return "an error of the stand-in"; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *out, unsigned size) {
    snprintf(out, size, "580.65.06");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *out) {
    *out = setting("cuda", DRIVER_CUDA_VERSION);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *out) {
    return nvmlSystemGetCudaDriverVersion(out);
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *out) {
    *out = card_count();
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned card, nvmlDevice_t *out) {
    *out = handle_of(card);
    return (int)card < card_count() ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, nvmlDevice_t *out) {
    unsigned bus;
    if (sscanf(bus_id, "%*x:%x", &bus) != 1) return NVML_ERROR_NOT_FOUND;
    return nvmlDeviceGetHandleByIndex_v2(bus - 1, out);
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned *out) {
    *out = card_of(device);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *out, unsigned size) {
    card_name(card_of(device), out, size);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *out, unsigned size) {
    card_uuid_text(card_of(device), out, size);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, int *out) {
    bool exclusive = is_exclusive(card_of(device));
    *out = exclusive ? NVML_COMPUTEMODE_EXCLUSIVE_PROCESS : NVML_COMPUTEMODE_DEFAULT;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
    *current = *pending = device_setting(device, "mig", false);
    return NVML_SUCCESS;
}

/* This is the share of the time since the last reading for which the card had work. */
static unsigned measured_utilisation(int card) {
    static double last_time[MOST_CARDS], last_busy[MOST_CARDS];
    double time = now(), busy = busy_time(card);
    double share = last_time[card] ? (busy - last_busy[card]) / (time - last_time[card]) : 0;
    last_time[card] = time;
    last_busy[card] = busy;
    return 100 * MIN(share, 1);
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *out) {
    fall_ill();
    if (is_lost(device)) return NVML_ERROR_GPU_IS_LOST;
    if (device_setting(device, "no_utilisation", false)) return NVML_ERROR_NOT_SUPPORTED;
    long percent = device_setting(device, "utilisation", UNSET);
    if (percent == UNSET) percent = measured_utilisation(card_of(device));
    *out = (nvmlUtilization_t){.gpu = percent};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *out) {
    if (is_lost(device)) return NVML_ERROR_GPU_IS_LOST;
    int64_t total = total_bytes(card_of(device)), used = used_bytes(card_of(device));
    *out = (nvmlMemory_t){.total = total, .free = total - used, .used = used};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device, unsigned long long *out) {
    *out = device_setting(device, "throttle", nvmlClocksEventReasonGpuIdle);
    return is_lost(device) ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}

/* Lists the card's real users, and those that settings make up. */
static int listed_processes(int card, Holding *out) {
    if (setting("hidden_pids", false)) return 0;
    int count = holdings(card, out);
    const char *made_up[] = {"pid", "other_pid"};
    for (size_t n = 0; n < sizeof made_up / sizeof *made_up && count < MOST_PROCESSES; n++) {
        pid_t pid = card_setting(card, made_up[n], 0);
        if (pid) out[count++] = (Holding){pid, context_bytes()};
    }
    if (setting("host_pids", false))
        for (int n = 0; n < count; n++) out[n].pid += HOST_PID_OFFSET;
    return count;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                     nvmlProcessInfo_t *out) {
    if (is_lost(device)) return NVML_ERROR_GPU_IS_LOST;
    Holding all[MOST_PROCESSES];
    unsigned room = out ? *count : 0;
    *count = listed_processes(card_of(device), all);
    if (*count > room) return NVML_ERROR_INSUFFICIENT_SIZE;
    for (unsigned n = 0; n < *count; n++)
        out[n] = (nvmlProcessInfo_t){.pid = all[n].pid, .usedGpuMemory = all[n].bytes};
    return NVML_SUCCESS;
}

/* torch insists on this older call while it words an out-of-memory error. */
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned *count, void *out) {
    *count = 0;
    return NVML_SUCCESS;
}

/* XLA logs an error unless it can read the links to a card. */
nvmlReturn_t nvmlDeviceGetCurrPcieLinkGeneration(nvmlDevice_t device, unsigned *out) {
    *out = PCIE_GENERATION;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t device, unsigned *out) {
    *out = PCIE_LANES;
    return NVML_SUCCESS;
}

/* The field that it asks for is the number of NVLinks, of which there are none. */
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *fields) {
    for (int n = 0; n < count; n++) {
        bool is_known = fields[n].fieldId == NVML_FI_DEV_NVLINK_LINK_COUNT;
        fields[n].nvmlReturn = is_known ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
        fields[n].valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
        fields[n].value = 0;
    }
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *out) {
    *out = 1;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) { return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                      nvmlEventSet_t set) {
    return NVML_SUCCESS;
}

/* Each new value of a card's setting `xid` is reported once. */
nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *out, unsigned timeout_ms) {
    static long reported[MOST_CARDS];
    for (int card = card_count(); card--;) {
        long xid = card_setting(card, "xid", 0);
        if (!xid || xid == reported[card]) continue;
        reported[card] = xid;
        *out = (nvmlEventData_t){handle_of(card), nvmlEventTypeXidCriticalError, xid};
        return NVML_SUCCESS;
    }
    return NVML_ERROR_TIMEOUT;
}
