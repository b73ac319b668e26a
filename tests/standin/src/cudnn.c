/* cuDNN's recurrent layers. The sizes and addresses of their weights are right, since the
 * frameworks copy weights by them, and each pass is logged with its layer's shape. */
#include "process.h"

#include <cudnn.h>

enum { DROPOUT_STATE_BYTES = 4 * KIB, WEIGHT_RANK = 3 };

struct cudnnTensorStruct {
    cudnnDataType_t type;
    int rank, sizes[WEIGHT_RANK], strides[WEIGHT_RANK];
};

struct cudnnRNNStruct {
    cudnnRNNMode_t mode;
    cudnnDataType_t type;
    int directions, inputs, hidden, projected, layers;
};

struct cudnnRNNDataStruct {
    int steps, batch;
};

/* The weights are laid out as every matrix and then every bias. Each direction of each layer is a
 * "pseudo-layer". Its matrices are numbered: one for each gate that reads the input, one for each
 * gate that reads the state, and last the projection, which may be empty and has no bias. */

static int gates(cudnnRNNDescriptor_t rnn) {
    return rnn->mode == CUDNN_LSTM ? 4 : rnn->mode == CUDNN_GRU ? 3 : 1;
}

static int projection(cudnnRNNDescriptor_t rnn) { return 2 * gates(rnn); }

static int pseudo_layers(cudnnRNNDescriptor_t rnn) { return rnn->layers * rnn->directions; }

static int item_bytes(cudnnRNNDescriptor_t rnn) {
    if (rnn->type == CUDNN_DATA_DOUBLE) return sizeof(double);
    return rnn->type == CUDNN_DATA_FLOAT ? sizeof(float) : sizeof(uint16_t);
}

static int rows(cudnnRNNDescriptor_t rnn, int matrix) {
    if (matrix != projection(rnn)) return rnn->hidden;
    return rnn->projected < rnn->hidden ? rnn->projected : 0;
}

static int columns(cudnnRNNDescriptor_t rnn, int layer, int matrix) {
    if (matrix == projection(rnn)) return rnn->hidden;
    if (matrix >= gates(rnn)) return rnn->projected;
    return layer < rnn->directions ? rnn->inputs : rnn->projected * rnn->directions;
}

static size_t matrix_offset(cudnnRNNDescriptor_t rnn, int layer, int matrix) {
    size_t items = 0;
    int per_layer = projection(rnn) + 1;
    for (int n = 0; n < layer * per_layer + matrix; n++)
        items += (size_t)rows(rnn, n % per_layer) * columns(rnn, n / per_layer, n % per_layer);
    return items * item_bytes(rnn);
}

static size_t bias_offset(cudnnRNNDescriptor_t rnn, int layer, int matrix) {
    size_t items = (size_t)(layer * 2 * gates(rnn) + matrix) * rnn->hidden;
    return matrix_offset(rnn, pseudo_layers(rnn), 0) + items * item_bytes(rnn);
}

/* Versions and errors. */

size_t cudnnGetVersion(void) { return CUDNN_VERSION; }

size_t cudnnGetCudartVersion(void) { return CUDART_VERSION; }

cudnnStatus_t cudnnGetProperty(libraryPropertyType which, int *out) {
    const int version[] = {CUDNN_MAJOR, CUDNN_MINOR, CUDNN_PATCHLEVEL};
    *out = version[which];
    return CUDNN_STATUS_SUCCESS;
}

const char *cudnnGetErrorString(cudnnStatus_t status) {
#define NAME(status) case status: return #status
    switch (status) {
        NAME(CUDNN_STATUS_SUCCESS);
        NAME(CUDNN_STATUS_NOT_INITIALIZED);
        NAME(CUDNN_STATUS_BAD_PARAM);
        NAME(CUDNN_STATUS_NOT_SUPPORTED);
        NAME(CUDNN_STATUS_INTERNAL_ERROR);
    default: return "CUDNN_STATUS_EXECUTION_FAILED";
    }
#undef NAME
}

void cudnnGetLastErrorString(char *out, size_t size) { *out = 0; }

/* Descriptors. */

cudnnStatus_t cudnnCreate(cudnnHandle_t *out) {
    DEVICE_CALL();
    RETURN_HANDLE(out);
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t *out) { RETURN_HANDLE(out); }
cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t *out) { RETURN_HANDLE(out); }
cudnnStatus_t cudnnCreateDropoutDescriptor(cudnnDropoutDescriptor_t *out) { RETURN_HANDLE(out); }
cudnnStatus_t cudnnCreateRNNDescriptor(cudnnRNNDescriptor_t *out) { RETURN_HANDLE(out); }
cudnnStatus_t cudnnCreateRNNDataDescriptor(cudnnRNNDataDescriptor_t *out) { RETURN_HANDLE(out); }

cudnnStatus_t cudnnDropoutGetStatesSize(cudnnHandle_t handle, size_t *out) {
    *out = DROPOUT_STATE_BYTES;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetDropoutDescriptor(cudnnDropoutDescriptor_t dropout, cudnnHandle_t handle,
                                        float rate, void *states, size_t size,
                                        unsigned long long seed) {
    DEVICE_CALL("rate=%g seeded=%d seed=%llu", rate, states != NULL, seed);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetTensorNdDescriptor(cudnnTensorDescriptor_t tensor, int most,
                                         cudnnDataType_t *type, int *rank, int sizes[],
                                         int strides[]) {
    *type = tensor->type;
    *rank = tensor->rank;
    for (int n = 0; n < MIN(most, tensor->rank); n++) {
        sizes[n] = tensor->sizes[n];
        strides[n] = tensor->strides[n];
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetRNNDescriptor_v8(cudnnRNNDescriptor_t rnn, cudnnRNNAlgo_t algorithm,
                                       cudnnRNNMode_t mode, cudnnRNNBiasMode_t bias,
                                       cudnnDirectionMode_t direction, cudnnRNNInputMode_t input,
                                       cudnnDataType_t type, cudnnDataType_t precision,
                                       cudnnMathType_t math, int32_t inputs, int32_t hidden,
                                       int32_t projected, int32_t layers,
                                       cudnnDropoutDescriptor_t dropout, uint32_t flags) {
    HOST_CALL();
    int directions = direction == CUDNN_BIDIRECTIONAL ? 2 : 1;
    if (!projected) projected = hidden;
    *rnn = (struct cudnnRNNStruct){mode, type, directions, inputs, hidden, projected, layers};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetRNNDataDescriptor(cudnnRNNDataDescriptor_t data, cudnnDataType_t type,
                                        cudnnRNNDataLayout_t layout, int steps, int batch,
                                        int width, const int lengths[], void *padding) {
    HOST_CALL();
    *data = (struct cudnnRNNDataStruct){steps, batch};
    return CUDNN_STATUS_SUCCESS;
}

/* Sizes and addresses. */

cudnnStatus_t cudnnGetRNNWeightSpaceSize(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn,
                                         size_t *out) {
    *out = bias_offset(rnn, pseudo_layers(rnn), 0);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn,
                                        cudnnForwardMode_t mode, cudnnRNNDataDescriptor_t data,
                                        size_t *work, size_t *reserve) {
    *work = (size_t)data->steps * data->batch * rnn->hidden * gates(rnn) * item_bytes(rnn);
    if (reserve) *reserve = mode == CUDNN_FWD_MODE_TRAINING ? *work * pseudo_layers(rnn) : 0;
    return CUDNN_STATUS_SUCCESS;
}

static void describe(cudnnTensorDescriptor_t out, cudnnDataType_t type, int height, int width) {
    int rank = height ? WEIGHT_RANK : 0;
    *out = (struct cudnnTensorStruct){type, rank, {1, height, width}, {height * width, width, 1}};
}

cudnnStatus_t cudnnGetRNNWeightParams(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn,
                                      int32_t layer, size_t size, const void *weights,
                                      int32_t matrix, cudnnTensorDescriptor_t matrix_shape,
                                      void **matrix_start, cudnnTensorDescriptor_t bias_shape,
                                      void **bias_start) {
    int height = rows(rnn, matrix);
    if (matrix_shape) describe(matrix_shape, rnn->type, height, columns(rnn, layer, matrix));
    if (bias_shape) describe(bias_shape, rnn->type, matrix == projection(rnn) ? 0 : height, 1);
    if (matrix_start) *matrix_start = (char *)weights + matrix_offset(rnn, layer, matrix);
    if (bias_start) *bias_start = (char *)weights + bias_offset(rnn, layer, matrix);
    return CUDNN_STATUS_SUCCESS;
}

/* The forward pass. The backward ones are generated, so they are logged but take no time. */

cudnnStatus_t cudnnRNNForward(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn,
                              cudnnForwardMode_t mode, const int32_t lengths[],
                              cudnnRNNDataDescriptor_t data, const void *x,
                              cudnnRNNDataDescriptor_t y_shape, void *y,
                              cudnnTensorDescriptor_t h_shape, const void *hx, void *hy,
                              cudnnTensorDescriptor_t c_shape, const void *cx, void *cy,
                              size_t weight_bytes, const void *weights, size_t work_bytes,
                              void *work, size_t reserve_bytes, void *reserve) {
    DEVICE_CALL("gates=%d hidden=%d layers=%d steps=%d batch=%d training=%d device=%d", gates(rnn),
                rnn->hidden, rnn->layers, data->steps, data->batch, mode == CUDNN_FWD_MODE_TRAINING,
                current_device());
    return launch_timesteps(data->steps * rnn->layers);
}
