"""Causes in the GPU and its libraries, once they are installed."""

from dataclasses import replace

from rnn_profiler_magic.crashes.causes.advice import (
    CHECK_INDICES,
    FREE_GPU,
    GENERIC_KERNELS,
    GROWTH,
    JAX,
    KERAS,
    LEAK,
    MATCHED_LIBRARIES,
    OTHER_DRIVER,
    SMALLER,
    STRAY_LIBRARIES,
    TENSORFLOW,
    TORCH,
    USE_CPU,
    Advice,
    Cause,
)
from rnn_profiler_magic.crashes.situation import Fact

_ROOM = (
    Advice(
        "Most often the GPU has no memory left for it; otherwise the library does not fit the "
        "installed driver or CUDA.",
        unless=(Fact.MEMORY_FREE,),
    ),
    Advice(
        "The log shows that the GPU has room to spare, so the library probably does not fit the "
        "installed driver or CUDA.",
        when=(Fact.MEMORY_FREE,),
    ),
)
_WHOLE_ARRAY = ("_EagerConst ... Dst tensor is not initialized",)
_EXPORT = (
    "onnx",
    "tflite",
    "TensorFlow Lite",
    "TF Lite",
    "custom op",
    "Unsupported op",
    "Tensorflow op [",
)
_PORTABLE = Advice(
    how={
        KERAS: "Use the copy that `rnn_profiler_magic.portable(YOUR_MODEL)` makes: it has no cuDNN "
        "op, so it predicts without a GPU and exports to ONNX or TFLite."
    }
)
_FEED_BATCHES = Advice(
    how={
        TENSORFLOW: "Feed batches from the CPU, with a generator, a `keras.utils.PyDataset` or a "
        "`tf.data.Dataset` made under `tf.device('CPU')`. Given an array, `fit` copies all of it "
        "to the GPU, whatever the batch size."
    }
)
_EMPTY_SEQUENCES = Advice(
    "Drop sequences that are all padding, or leave one timestep of each unmasked. Check that no "
    "real timestep equals the mask value."
)
_FITTING_BATCH = Advice(
    f"{SMALLER.text} cuDNN's work space grows with both.", unless=(Fact.MEMORY_FREE,)
)

CAUSES = {
    "cuda-launch-failure": Cause(
        "A kernel failed while running on the GPU, which makes every later CUDA call in the "
        "process fail. CUDA reports this late, so the call in the log may not be the one at "
        "fault.",
        (
            Advice(
                how={
                    TORCH: "Look for an index out of range, such as a token id, a label or a "
                    "length. `{command} --device cpu` gives a clear error for one."
                },
                unless=("LAUNCH_TIMEOUT", "launch timed out", Fact.ON_CPU),
                when=(Fact.TORCH,),
            ),
            replace(
                GENERIC_KERNELS,
                how={
                    **GENERIC_KERNELS.how,
                    KERAS: "Write `keras.layers.LSTM` for any `CuDNNLSTM`, and `GRU` for "
                    "`CuDNNGRU`: Keras 3 no longer imports those. " + GENERIC_KERNELS.how[KERAS],
                },
            ),
            SMALLER.only("LAUNCH_TIMEOUT", "launch timed out"),
            OTHER_DRIVER,
            Advice(
                f"{SMALLER.text} On a GPU that drives a display, the system ends kernels that run "
                "long.",
                unless=("LAUNCH_TIMEOUT", "launch timed out"),
            ),
            "Run with `CUDA_LAUNCH_BLOCKING=1` to get the error at the call that caused it.",
            Advice(
                "Look for `Xid` lines in `dmesg`, which can point to the driver or the hardware.",
                unless=(Fact.WINDOWS,),
            ),
        ),
        True,
    ),
    "cudnn-execution-failed": Cause(
        "cuDNN failed or refused to run a layer, and its status does not say why.",
        (
            Advice(
                "Cut sequences to at most 65,535 timesteps: cuDNN has been reported to refuse "
                "longer ones. Or run those on the CPU.",
                when=("CUDNN_STATUS_NOT_SUPPORTED",),
            ),
            Advice(
                how={TORCH: "Call `.contiguous()` on the input and the hidden state."},
                when=("non-contiguous input",),
            ),
            Advice(
                how={
                    TORCH: "Give the input, the hidden state and the weights one dtype. Under "
                    "`autocast`, try the recurrent layer in float32."
                },
                when=("cuDNN error: CUDNN_STATUS_BAD_PARAM",),
            ),
            _FITTING_BATCH,
            Advice(
                f"{OTHER_DRIVER.text} On Windows with TensorFlow 2.1, going back to 431.86 helped.",
                when=("Failed to call ThenRnn",),
            ),
            GENERIC_KERNELS,
            GROWTH,
            OTHER_DRIVER.but_not("Failed to call ThenRnn"),
            Advice(
                how={
                    TORCH: "Run one batch on the CPU, where a token id out of range or a tensor "
                    "on the wrong device gets a clear error."
                }
            ),
        ),
        True,
        (
            Advice(
                "The usual reasons are too little memory, very long sequences and driver faults.",
                unless=(Fact.MEMORY_FREE,),
            ),
        ),
    ),
    "cudnn-init-failed": Cause(
        "cuDNN could not start.",
        (
            OTHER_DRIVER.only("Possibly insufficient driver version"),
            # Reported from Colab, where no other process holds the GPU.
            GENERIC_KERNELS.only("Dnn is not supported"),
            MATCHED_LIBRARIES.only("Dnn is not supported", "DNN library initialization failed"),
            FREE_GPU.but_not("DNN library initialization failed"),
            GROWTH,
            FREE_GPU,
            MATCHED_LIBRARIES,
            OTHER_DRIVER,
            STRAY_LIBRARIES,
            GENERIC_KERNELS,
        ),
        True,
        _ROOM,
    ),
    "cudnn-fallback": Cause(
        "A recurrent layer does not meet cuDNN's conditions, so it runs on generic kernels. It "
        "trains correctly, but often several times slower.",
        (
            Advice(
                how={
                    KERAS: "Run `%rnncheck model` to see which setting keeps each layer off cuDNN."
                },
                unless=("PyTorch was compiled without",),
            ),
            Advice(
                how={
                    KERAS: "Remove `recurrent_dropout`, and keep `activation='tanh'`, "
                    "`recurrent_activation='sigmoid'`, `unroll=False`, `use_bias=True` and, for "
                    "a GRU, `reset_after=True`."
                },
                unless=("PyTorch was compiled without",),
            ),
            MATCHED_LIBRARIES.only("PyTorch was compiled without"),
            "If you need the layer as it is, ignore the warning.",
        ),
    ),
    "cudnn-ineligible": Cause(
        "A layer has `use_cudnn=True`, but cuDNN cannot run it with its settings or backend.",
        (
            "Pass `use_cudnn='auto'`, which falls back to generic kernels.",
            "To get cuDNN, keep the default activations, `recurrent_dropout=0`, `unroll=False` "
            "and `use_bias=True`, and for a GRU `reset_after=True`. `%rnncheck model` names the "
            "setting.",
        ),
        True,
    ),
    "cudnn-dtype": Cause(
        "JAX's cuDNN LSTM takes only float32.",
        ("Give each LSTM `dtype='float32'`, or `use_cudnn=False`.",),
        True,
    ),
    "mask-rejected": Cause(
        "cuDNN rejected a batch's mask or sequence lengths. It needs padding on the right only, "
        "and at least one real timestep in every sequence.",
        (
            _EMPTY_SEQUENCES.only("cudnnSetRNNDataDescriptor"),
            Advice(
                "Pad on the right, as in `pad_sequences(..., padding='post')`; the default is "
                "left. If the mask must stay as it is, pass `use_cudnn=False` to the layer.",
                when=("right-padded",),
            ),
            _EMPTY_SEQUENCES,
            GENERIC_KERNELS,
        ),
        True,
    ),
    "xla-cudnn-op": Cause(
        "XLA was asked to compile a cuDNN recurrent op, and has no kernel for it.",
        (
            "Pass `jit_compile=False` to `model.compile` and any `tf.function` around the model.",
            "To keep XLA, pass `use_cudnn=False` to each LSTM and GRU.",
        ),
        True,
    ),
    "no-cudnn-kernel": Cause(
        "The model holds a cuDNN op, which only an NVIDIA GPU can run. This device or export "
        "format has no kernel for it.",
        (
            _PORTABLE.but_not("Registered devices: [CPU, GPU]"),
            Advice(
                how={
                    KERAS: "Or build the model with `use_cudnn=False` on each LSTM and GRU, load "
                    "the weights, and export that."
                },
                when=_EXPORT,
            ),
            Advice(
                how={
                    KERAS: "Replace `CuDNNLSTM` and `CuDNNGRU` with `LSTM` and `GRU`. On a GPU "
                    "of another make, as with DirectML, also pass `use_cudnn=False` (in Keras 2, "
                    "write `RNN(LSTMCell(units))`).",
                    TORCH: "Move the model and its input to one device, and trace or export it "
                    "on the device that will run it.",
                },
                unless=_EXPORT,
            ),
            _PORTABLE,
            Advice(
                "If the machine has an NVIDIA GPU, check with `rnnprofile doctor` that the "
                "framework sees it, and that the layer is not pinned to the CPU.",
                unless=(*_EXPORT, Fact.NO_GPU),
            ),
            Advice(
                how={JAX: "Use a recurrent layer that does not call `jax.experimental.rnn`."},
                unless=(Fact.KERAS,),
            ),
        ),
        True,
    ),
    "cublas-failed": Cause(
        "cuBLAS or cuSolver, which do matrix arithmetic on the GPU, failed.",
        (
            FREE_GPU,
            GROWTH,
            Advice(
                how={
                    TORCH: "Run one batch on the CPU: a token id or label out of range, or a "
                    "layer of the wrong size, often shows on a GPU as this error."
                }
            ),
            MATCHED_LIBRARIES,
            STRAY_LIBRARIES,
        ),
        remarks=_ROOM,
    ),
    "device-assert": Cause(
        "An assertion failed in a GPU kernel. Usually a label or a token id is out of range. Any "
        "cuDNN or cuBLAS error only follows from it.",
        (
            Advice(
                "Keep the predictions and targets of a binary cross-entropy between 0 and 1, and "
                "look for NaN in them.",
                when=("input_val >=", "target_val >="),
            ),
            CHECK_INDICES,
            Advice(
                "Run with `{command} --device cpu`, where the error is usually more precise.",
                unless=(Fact.ON_CPU,),
            ),
        ),
        remarks=(
            Advice(
                "Here an index lay beyond the table that it looks up, such as an embedding.",
                when=("srcIndex < srcSelectDimSize", "index out of bounds"),
            ),
            Advice("Here a label was not one of the classes.", when=("< n_classes",)),
        ),
    ),
    "gpu-out-of-memory": Cause(
        "The GPU ran out of memory.",
        (
            _FEED_BATCHES.only(*_WHOLE_ARRAY),
            Advice(
                "If the same code ran before, go back to that version: TensorFlow 2.5 took "
                "arrays that later versions fail to copy.",
                when=_WHOLE_ARRAY,
            ),
            SMALLER.but_not(*_WHOLE_ARRAY, "initialization on GPU"),
            FREE_GPU,
            GROWTH.only("CUDA_ERROR_OUT_OF_MEMORY", "CUDNN_STATUS_ALLOC_FAILED"),
            _FEED_BATCHES,
            LEAK,
            Advice(
                how={
                    TORCH: "If much is reserved but unallocated, set "
                    "`PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`."
                },
                when=("reserved",),
            ),
            GENERIC_KERNELS,
        ),
        None,
        (Advice("It had no room for a copy of a whole input array.", when=_WHOLE_ARRAY),),
    ),
    "cuda-after-fork": Cause(
        "CUDA could not start. Usually the process was forked from one that had already used it.",
        (
            Advice(
                "Keep the GPU out of worker processes.",
                {
                    KERAS: "Pass `use_multiprocessing=False`, and import the framework only "
                    "after any fork.",
                    TORCH: "Let the dataset return CPU tensors, or pass `num_workers=0`.",
                },
            ),
            "Start workers with `spawn`, as in `multiprocessing.set_start_method('spawn')`.",
        ),
    ),
    "gpu-lost": Cause(
        "The GPU stopped responding or reported a hardware error.",
        (
            "Reboot, or move to another machine.",
            "If it returns, check power and cooling, and look up the `Xid` number in `dmesg`.",
            USE_CPU,
        ),
    ),
    "nccl-failed": Cause(
        "NCCL, which passes gradients between GPUs, failed or is missing.",
        (
            Advice(
                "NCCL does not run on Windows or without a GPU.",
                {
                    TENSORFLOW: "Give `MirroredStrategy` "
                    "`cross_device_ops=tf.distribute.HierarchicalCopyAllReduce()`.",
                    TORCH: "Use the `gloo` backend.",
                },
                when=("Op 'NcclAllReduce'", "NCCL built in"),
            ),
            Advice(
                "Check that every process runs the same number of batches, and that none died.",
                when=("timeout",),
            ),
            "Run with `NCCL_DEBUG=INFO`, which prints the reason.",
            "In Docker, raise `--shm-size`. Otherwise try `NCCL_P2P_DISABLE=1`.",
            "Train on one GPU, to see whether the model is at fault.",
        ),
    ),
    "rocm-failed": Cause(
        "ROCm, or its counterpart of cuDNN called MIOpen, failed on an AMD GPU.",
        (
            GENERIC_KERNELS,
            SMALLER,
            "Install a ROCm build of the framework that lists this GPU as supported.",
        ),
        True,
    ),
    "metal-failed": Cause(
        "Apple's Metal backend failed, or lacks an operation that the model needs.",
        (
            Advice(
                how={TORCH: "Set `PYTORCH_ENABLE_MPS_FALLBACK=1` before the import."},
                when=("not currently implemented",),
            ),
            Advice(
                "Update macOS and the framework.",
                {
                    TENSORFLOW: "Install a `tensorflow-metal` that was made for this version of "
                    "TensorFlow.",
                    TORCH: "Older versions of `torch` had faults in their LSTM on Metal.",
                },
            ),
            "Train on the CPU, which for recurrent layers on a Mac can be faster anyway.",
        ),
    ),
}
