"""Causes in how a recurrent model is written, fed or exported."""

from rnn_profiler_magic.crashes.causes.cause import KERAS, TORCH, Cause, Rank, Tip, phrases
from rnn_profiler_magic.crashes.causes.shared_steps import CHECK_INDICES

_KERAS_2 = (
    "To run the code or load the file unchanged, install `tf_keras`, and set "
    "`TF_USE_LEGACY_KERAS=1` before importing `tensorflow.keras`."
)
_FIXED_BATCH = Tip(
    "Put `keras.Input(batch_shape=(batch, timesteps, features))` before the stateful LSTM or "
    "GRU, and give the layer itself no shape."
)
_WHOLE_BATCHES = (
    "Pass the same `batch_size` to `fit`, `evaluate` and `predict`, and make the "
    "number of samples a multiple of it, or batch with `drop_remainder=True`."
)
_LEGACY_NAMES = (
    "cannot import name '{}",
    "has no attribute '{}",
    "name '{}' is not defined",
    "Unknown layer: '{}",
    "Could not locate class '{}",
    "`{}` is not available with Keras 3",
)
_KERAS_2_ARGUMENTS = ("batch_input_shape", "time_major", "input_length", "batch_size", "ragged")

CAUSES = {
    "legacy-cudnn-layer": Cause(
        summary="`CuDNNLSTM` and `CuDNNGRU` are gone from Keras, and no longer import. `LSTM` and "
        "`GRU` replace them, and use cuDNN on a GPU by themselves.",
        example="cannot import name 'CuDNNLSTM'",
        signatures=phrases(
            *(text.format(name) for text in _LEGACY_NAMES for name in ("CuDNNLSTM", "CuDNNGRU")),
            "No module named ... cudnn_recurrent",
            "cannot import name 'cudnn_recurrent",
            "has no attribute 'cudnn_recurrent",
            "No module named 'tensorflow.contrib.cudnn_rnn",
            "Masking is not supported for CuDNN RNNs",
        ),
        next_steps=(
            "Write `keras.layers.LSTM(units)` for `CuDNNLSTM(units)`, and "
            "`keras.layers.GRU(units)` for `CuDNNGRU(units)`. Keep the default activations and "
            "`recurrent_dropout=0`; `%rnncheck model` shows whether they get cuDNN.",
            "To keep a saved model's weights, load it with `tf_keras` (Keras 2), and convert it "
            "with `rnn_profiler_magic.portable(YOUR_MODEL)`.",
        ),
    ),
    "keras2-argument": Cause(
        summary="The code or the saved model was written for Keras 2, and uses an argument or "
        "method that Keras 3 has dropped.",
        example="unexpected keyword argument 'time_major'",
        signatures=phrases(
            *(f"Unrecognized keyword arguments passed to ... {x}" for x in _KERAS_2_ARGUMENTS),
            "unexpected keyword argument 'time_major'",
            "unexpected keyword argument 'batch_input_shape'",
            "object has no attribute 'reset_states'",
            "'Sequential' object has no attribute 'reset_state'",
            "'Functional' object has no attribute 'reset_state'",
        ),
        next_steps=(
            _FIXED_BATCH.only("batch_input_shape", "arguments passed to ... batch_size"),
            Tip(
                "Remove `time_major`: Keras 3 always takes (batch, timesteps, features). For a "
                "saved file, build the model again in code, and call `load_weights`.",
                when=("time_major",),
            ),
            Tip(
                "Remove `input_length`, and start the model with "
                "`keras.Input(shape=(timesteps,))`.",
                when=("input_length",),
            ),
            Tip(
                "Remove `ragged`, and pad the sequences.", when=("arguments passed to ... ragged",)
            ),
            Tip(
                "Call `reset_state()` on each stateful layer, or on the metric. A model has no "
                "such method in Keras 3.",
                when=("reset_state",),
            ),
            _KERAS_2,
        ),
    ),
    "keras3-argument": Cause(
        summary="The code or the saved model was written for Keras 3, and this is Keras 2.",
        example="Unrecognized keyword arguments: ['batch_shape']",
        signatures=phrases(
            "Keyword argument not understood:', 'use_cudnn'",
            "Unrecognized keyword arguments: ['batch_shape'",
        ),
        next_steps=(
            Tip(
                "Keras 2 has no `use_cudnn`. For generic kernels, write `RNN(LSTMCell(units))` "
                "or `RNN(GRUCell(units))`.",
                when=("use_cudnn",),
            ),
            "Upgrade to Keras 3, which comes with TensorFlow 2.16 and later, and unset "
            "`TF_USE_LEGACY_KERAS`.",
        ),
    ),
    "gru-variant-mismatch": Cause(
        summary="The weights are from one variant of the GRU, and the layer is the other.",
        example="is not compatible with GRU(reset_after=False)",
        signatures=phrases(
            "is not compatible with GRU(reset_after=",
            "GRU(reset_after=False) is not compatible with",
        ),
        next_steps=(
            "Build the GRU with the `reset_after` that it was trained with. Weights from "
            "`CuDNNGRU` need `reset_after=True` and `recurrent_activation='sigmoid'`.",
        ),
    ),
    "weights-not-loaded": Cause(
        summary="Keras found no weights for a recurrent cell in the saved file. Some versions lay "
        "them out differently, above all for `Bidirectional`.",
        example="'lstm_cell' expected 3 variables, but received 0 variables during loading",
        signatures=phrases("_cell ... variables, but received 0 variables during loading"),
        next_steps=(
            "Load the file with the version of Keras that saved it. If this is that version, "
            "upgrade: Keras 3.0 could not load its own `Bidirectional` layers.",
            "To move between versions, save the model as `.h5`.",
        ),
    ),
    "stateful-batch-size": Cause(
        summary="A stateful layer keeps one state for each row of the batch, so every batch must "
        "have the same size, known in advance.",
        example="in a RNN, the batch size must be static",
        signatures=phrases(
            "in a RNN, the batch size must be static",
            "RNN is stateful, the batch size of the",
            "RNN is stateful, it needs to know its batch size",
            "RNN is stateful, a complete input_shape",
        ),
        next_steps=(
            _FIXED_BATCH.but_not("same as the batch"),
            _WHOLE_BATCHES,
            "To predict with another batch size, build a second model and copy the weights.",
        ),
    ),
    "state-shape": Cause(
        summary="The hidden state's shape does not fit the batch or the layer. Often the last "
        "batch is smaller than the others.",
        example="Expected hidden[0] size",
        signatures=(
            *phrases(
                "Invalid input_h shape",
                "Expected hidden size (",
                "Expected hidden[0] size",
                "Expected hidden[1] size",
                "-D input, hx ... should also be",
                "doesn't match hidden ... batch size",
                "`initial_state` was passed that is not compatible with",
            ),
            *phrases("Specified a list with shape ... from a tensor with shape", rank=Rank.SYMPTOM),
        ),
        next_steps=(
            Tip(
                how={
                    KERAS: "An `initial_state` has the shape (batch, units). For a stateful "
                    f"layer: {_WHOLE_BATCHES}",
                    TORCH: "Make the state from each batch, as (layers × directions, batch, "
                    "hidden_size), even with `batch_first=True`. Or pass no state, or set "
                    "`drop_last=True`.",
                }
            ),
            "Check that the batch and time axes of the input are not swapped or missing.",
        ),
    ),
    "state-not-contiguous": Cause(
        summary="cuDNN needs the hidden state in one piece, and this one is a slice or a "
        "transposed view.",
        example="rnn: hx is not contiguous",
        signatures=phrases("rnn: hx is not contiguous", "rnn: cx is not contiguous"),
        next_steps=(
            "Call `.contiguous()` on the state, for an LSTM on both `h` and `c`, before passing "
            "it in.",
        ),
        suspects_cudnn=True,
    ),
    "state-not-detached": Cause(
        summary="`backward` reached a part of the graph that an earlier call had freed. In a "
        "recurrent model, the hidden state usually carries it over from the last batch.",
        example="Trying to backward through the graph a second time",
        signatures=phrases("Trying to backward through the graph a second time"),
        next_steps=(
            "Detach the state between batches: `h = h.detach()`, and for an LSTM `c` too.",
            "If you do mean to go through one graph twice, pass `retain_graph=True` the first "
            "time.",
        ),
    ),
    "device-mismatch": Cause(
        summary="The input, the hidden state and the weights are not all on the same device.",
        example="Input and hidden tensors are not at the same device",
        signatures=phrases(
            "Input and hidden tensors are not at the same device",
            "Input and parameter tensors are not at the same device",
            "Expected all tensors to be on the same device",
            "is on CPU, but expected it to be on GPU",
            "Expected object of backend C ... but got backend",
            "Expected object of device type ... but got device type",
            "Placeholder storage has not been allocated on MPS device",
        ),
        next_steps=(
            "Create the hidden state where the input is, as in `torch.zeros(..., "
            "device=x.device)`, and move the model and each batch with `.to(device)`. A tensor's "
            "`.to` returns a copy: assign it.",
            "Keep layers in an `nn.ModuleList`: `.to` does not see those in a plain list.",
        ),
    ),
    "dtype-mismatch": Cause(
        summary="The input or the hidden state has another dtype than the layer's weights.",
        example="Input and parameter tensors are not the same dtype",
        signatures=phrases(
            "Input and parameter tensors are not the same dtype",
            "Input and hidden tensors are not the same dtype",
            "RNN input dtype ... does not match weight dtype",
            "input must have the type torch.",
        ),
        next_steps=(
            "Convert the input and the state, as in `x.float()`. NumPy makes float64 by default, "
            "and the weights are float32.",
        ),
    ),
    "bad-sequence-lengths": Cause(
        summary="The lengths of the sequences are not what PyTorch's recurrent layers need: above "
        "0, on the CPU, and one for each sequence.",
        example="'lengths' argument should be a 1D CPU int64 tensor",
        signatures=phrases(
            "'lengths' argument should be a 1D CPU int64 tensor",
            "Length of all samples has to be greater than 0",
            "`lengths` array must be sorted in decreasing order",
            "'lengths' array has to be sorted in decreasing order",
            "Cannot pack empty tensors",
            "Expected sequence length to be larger than 0 in RNN",
            "batch_sizes should always be on CPU",
            "Expected `len(lengths)` to be equal to batch_size",
        ),
        next_steps=(
            Tip("Pass `lengths.cpu()` to `pack_padded_sequence`, as int64.", when=("CPU",)),
            Tip(
                "Pass `enforce_sorted=False` to `pack_padded_sequence`.", when=("decreasing order",)
            ),
            Tip(
                "Give `pack_padded_sequence` the `batch_first` that the input has.",
                when=("len(lengths)",),
            ),
            "Drop empty sequences from the data, or give them a length of 1 with "
            "`lengths.clamp(min=1)`.",
        ),
    ),
    "ragged-input": Cause(
        summary="A layer was given a ragged tensor, whose rows differ in length, and cannot take "
        "it.",
        example="Failed to convert elements of tf.RaggedTensor",
        signatures=phrases(
            "Failed to convert elements of tf.RaggedTensor",
            "cannot be applied to RaggedTensor inputs",
            "The input received contains RaggedTensors",
            "does not support RaggedTensors as input",
        ),
        next_steps=(
            "Pad on the right, with `x.to_tensor()` or `padded_batch`, and mask the padding with "
            "`Masking` or `Embedding(mask_zero=True)`.",
        ),
    ),
    "index-out-of-range": Cause(
        summary="A token id or a label lies outside the table that it looks up.",
        example="index out of range in self",
        signatures=phrases(
            "index out of range in self",
            "indices[ ... is not in [0,",
            "IndexError: Target ... is out of bounds",
            "Received a label value of ... outside the valid range",
        ),
        next_steps=(CHECK_INDICES,),
    ),
    "backward-in-eval-mode": Cause(
        summary="The forward pass ran in evaluation mode, where cuDNN does not keep what it needs "
        "to compute gradients.",
        example="cudnn RNN backward can only be called in training mode",
        signatures=phrases(
            "RNN backward can only be called in training mode",
            "backward_input can only be called in training mode",
        ),
        next_steps=(
            "Call `model.train()` before the forward pass. A validation loop may have left the "
            "model in `eval()`.",
            Tip(
                how={
                    TORCH: "For gradients in evaluation mode, as in attribution, set "
                    "`torch.backends.cudnn.enabled = False`."
                }
            ),
        ),
        suspects_cudnn=True,
    ),
    "second-derivative": Cause(
        summary="The code takes a gradient of a gradient, as a gradient penalty or meta-learning "
        "does. cuDNN's recurrent kernels have only a first derivative.",
        example="Double backwards is not supported for CuDNN RNNs",
        signatures=phrases(
            "derivative for '_cudnn_rnn_backward' is not implemented",
            "Double backwards is not supported for CuDNN RNNs",
            "derivative for _thnn_fused_ ... _cell_backward is not implemented",
            "No gradient defined for operation ... CudnnRNNBackprop",
            "gradient registry has no entry for: CudnnRNNBackprop",
        ),
        next_steps=(
            Tip(
                "Keep that layer off cuDNN.",
                {
                    KERAS: "Pass `use_cudnn=False` (in Keras 2, write `RNN(LSTMCell(units))`).",
                    TORCH: "Run its forward pass under `with "
                    "torch.backends.cudnn.flags(enabled=False):`.",
                },
            ),
            "Or use a loss that needs no second derivative.",
        ),
        suspects_cudnn=True,
    ),
    "not-deterministic": Cause(
        summary="Determinism is turned on, and an operation cannot promise it as things are.",
        example="Determinism is not yet supported",
        signatures=phrases(
            "Determinism is not yet supported",
            "deterministic GPU implementation of ... available",
            "does not have a deterministic implementation, but you set",
            "is not deterministic because it uses CuBLAS",
            "Random ops require a seed to be set when determinism is enabled",
        ),
        next_steps=(
            Tip("Set `CUBLAS_WORKSPACE_CONFIG=:4096:8` before CUDA starts.", when=("uses CuBLAS",)),
            Tip("Call `keras.utils.set_random_seed` first.", when=("require a seed",)),
            Tip(
                how={
                    KERAS: "Remove `enable_op_determinism()` and `TF_DETERMINISTIC_OPS`, or "
                    "upgrade: later versions have more deterministic kernels.",
                    TORCH: "Pass `warn_only=True` to `torch.use_deterministic_algorithms`.",
                }
            ),
            "Run the operation that the log names on the CPU.",
        ),
    ),
    "tflite-loop": Cause(
        summary="TFLite could not turn the recurrent layer's loop into its own operations.",
        example="op requires element_shape to be static",
        signatures=phrases(
            "op requires element_shape to be static",
            "Lowering tensor list ops is failed",
            "failed to legalize operation 'tf.TensorList",
            "unresolved custom op: TensorList",
            "(FlexTensorList ... failed to prepare",
            rank=Rank.SYMPTOM,
        ),
        next_steps=(
            "Export with a fixed batch size and number of timesteps. For short sequences, "
            "`unroll=True` removes the loop.",
            "Or add `tf.lite.OpsSet.SELECT_TF_OPS` to the converter's "
            "`target_spec.supported_ops`, and set its `_experimental_lower_tensor_list_ops = "
            "False`. The app then needs the Flex delegate.",
            "On a machine with a GPU, convert the copy that "
            "`rnn_profiler_magic.portable(YOUR_MODEL)` makes.",
        ),
    ),
}
