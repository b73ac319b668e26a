"""Causes in which a model asks cuDNN for something that it cannot do."""

from rnn_profiler_magic.crashes.causes.cause import JAX, KERAS, TORCH, Cause, Rank, Tip, phrases
from rnn_profiler_magic.crashes.causes.shared_steps import GENERIC_KERNELS
from rnn_profiler_magic.crashes.situation import Fact

_EXPORT = (
    "onnx",
    "tflite",
    "TensorFlow Lite",
    "TF Lite",
    "custom op",
    "Unsupported op",
    "Tensorflow op [",
)
_PORTABLE = Tip(
    how={
        KERAS: "Use the copy that `rnn_profiler_magic.portable(YOUR_MODEL)` makes: it has no cuDNN "
        "op, so it predicts without a GPU and exports to ONNX or TFLite."
    }
)
_EMPTY_SEQUENCES = Tip(
    "Drop sequences that are all padding, or leave one timestep of each unmasked. Check that no "
    "real timestep equals the mask value."
)

CAUSES = {
    "cudnn-dtype": Cause(
        summary="JAX's cuDNN LSTM takes only float32.",
        example="Unknown output type float16",
        signatures=phrases(
            "Unknown output type float16",
            "Unknown output type bfloat16",
            "Unknown output type float64",
        ),
        next_steps=("Give each LSTM `dtype='float32'`, or `use_cudnn=False`.",),
        suspects_cudnn=True,
    ),
    "mask-rejected": Cause(
        summary="cuDNN rejected a batch's mask or sequence lengths. It needs padding on the right "
        "only, and at least one real timestep in every sequence.",
        example="RNN mask that does not correspond to right-padded",
        signatures=phrases(
            "RNN mask that does not correspond to right-padded",
            "CUDNN_STATUS_BAD_PARAM ... cudnnSetRNNDataDescriptor",
        ),
        next_steps=(
            _EMPTY_SEQUENCES.only("cudnnSetRNNDataDescriptor"),
            Tip(
                "Pad on the right, as in `pad_sequences(..., padding='post')`; the default is "
                "left. If the mask must stay as it is, pass `use_cudnn=False` to the layer.",
                when=("right-padded",),
            ),
            _EMPTY_SEQUENCES,
            GENERIC_KERNELS,
        ),
        suspects_cudnn=True,
    ),
    "cudnn-ineligible": Cause(
        summary="A layer has `use_cudnn=True`, but cuDNN cannot run it with its settings or "
        "backend.",
        example="use_cudnn=True was specified, but cuDNN is not supported",
        signatures=phrases("use_cudnn=True was specified, but cuDNN is not supported"),
        next_steps=(
            "Pass `use_cudnn='auto'`, which falls back to generic kernels.",
            "To get cuDNN, keep the default activations, `recurrent_dropout=0`, `unroll=False` "
            "and `use_bias=True`, and for a GRU `reset_after=True`. `%rnncheck model` names the "
            "setting.",
        ),
        suspects_cudnn=True,
    ),
    "xla-cudnn-op": Cause(
        summary="XLA was asked to compile a cuDNN recurrent op, and has no kernel for it.",
        example="XLA_GPU_JIT: CudnnRNNV3",
        signatures=phrases("No registered 'CudnnRNN ... OpKernel for XLA_", "_JIT: CudnnRNN"),
        next_steps=(
            "Pass `jit_compile=False` to `model.compile` and any `tf.function` around the model.",
            "To keep XLA, pass `use_cudnn=False` to each LSTM and GRU.",
        ),
        suspects_cudnn=True,
    ),
    "no-cudnn-kernel": Cause(
        summary="The model holds a cuDNN op, which only an NVIDIA GPU can run. This device or "
        "export format has no kernel for it.",
        example="No OpKernel was registered to support Op 'CudnnRNN'",
        signatures=(
            *phrases(
                "No OpKernel was registered to support Op 'CudnnRNN",
                "No registered 'CudnnRNN",
                "Op type not registered 'CudnnRNN",
                "Could not find device for node: ... CudnnRNN",
                "Cannot assign a device for operation ... CudnnRNN",
                "Could not run 'aten::_cudnn_rnn",
                "rule for primitive 'rnn_fwd' not found",
                # These come from converters, and from the runtimes that load their files.
                "Tensorflow op [ ... CudnnRNN ... is not supported",
                "Unsupported ops: Counter( ... CudnnRNN",
                "Unsupported Ops in the model ... CudnnRNN",
                "No Op registered for CudnnRNN",
                "'tf.CudnnRNN ... op is neither a custom op nor a flex op",
                "Custom ops: CudnnRNN",
                "need custom implementations: ... CudnnRNN",
                "unresolved custom op: CudnnRNN",
            ),
            *phrases(
                "Cannot dlopen some GPU libraries",
                "failed call to cuInit",
                rank=Rank.HINT,
            ),
        ),
        next_steps=(
            _PORTABLE.but_not("Registered devices: [CPU, GPU]"),
            Tip(
                how={
                    KERAS: "Or build the model with `use_cudnn=False` on each LSTM and GRU, load "
                    "the weights, and export that."
                },
                when=_EXPORT,
            ),
            Tip(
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
            Tip(
                "If the machine has an NVIDIA GPU, check with `rnnprofile doctor` that the "
                "framework sees it, and that the layer is not pinned to the CPU.",
                unless=(*_EXPORT, Fact.NO_GPU),
            ),
            Tip(
                how={JAX: "Use a recurrent layer that does not call `jax.experimental.rnn`."},
                unless=(Fact.KERAS,),
            ),
        ),
        suspects_cudnn=True,
    ),
}
