"""Causes in how a recurrent model is written, fed or exported."""

from rnn_profiler_magic.crashes.causes.advice import CHECK_INDICES, KERAS, TORCH, Advice, Cause
from rnn_profiler_magic.crashes.situation import Fact

_KERAS_2 = (
    "To run the code or load the file unchanged, install `tf_keras`, and set "
    "`TF_USE_LEGACY_KERAS=1` before importing `tensorflow.keras`."
)
_FIXED_BATCH = Advice(
    "Put `keras.Input(batch_shape=(batch, timesteps, features))` before the stateful LSTM or "
    "GRU, and give the layer itself no shape."
)
_WHOLE_BATCHES = (
    "Pass the same `batch_size` to `fit`, `evaluate` and `predict`, and make the "
    "number of samples a multiple of it, or batch with `drop_remainder=True`."
)

CAUSES = {
    "legacy-cudnn-layer": Cause(
        "`CuDNNLSTM` and `CuDNNGRU` are gone from Keras, and no longer import. `LSTM` and `GRU` "
        "replace them, and use cuDNN on a GPU by themselves.",
        (
            "Write `keras.layers.LSTM(units)` for `CuDNNLSTM(units)`, and "
            "`keras.layers.GRU(units)` for `CuDNNGRU(units)`. Keep the default activations and "
            "`recurrent_dropout=0`; `%rnncheck model` shows whether they get cuDNN.",
            "To keep a saved model's weights, load it with `tf_keras` (Keras 2), and convert it "
            "with `rnn_profiler_magic.portable(YOUR_MODEL)`.",
        ),
    ),
    "keras2-argument": Cause(
        "The code or the saved model was written for Keras 2, and uses an argument or method "
        "that Keras 3 has dropped.",
        (
            _FIXED_BATCH.only("batch_input_shape", "arguments passed to ... batch_size"),
            Advice(
                "Remove `time_major`: Keras 3 always takes (batch, timesteps, features). For a "
                "saved file, build the model again in code, and call `load_weights`.",
                when=("time_major",),
            ),
            Advice(
                "Remove `input_length`, and start the model with "
                "`keras.Input(shape=(timesteps,))`.",
                when=("input_length",),
            ),
            Advice(
                "Remove `ragged`, and pad the sequences.", when=("arguments passed to ... ragged",)
            ),
            Advice(
                "Call `reset_state()` on each stateful layer, or on the metric. A model has no "
                "such method in Keras 3.",
                when=("reset_state",),
            ),
            _KERAS_2,
        ),
    ),
    "keras3-argument": Cause(
        "The code or the saved model was written for Keras 3, and this is Keras 2.",
        (
            Advice(
                "Keras 2 has no `use_cudnn`. For generic kernels, write `RNN(LSTMCell(units))` "
                "or `RNN(GRUCell(units))`.",
                when=("use_cudnn",),
            ),
            "Upgrade to Keras 3, which comes with TensorFlow 2.16 and later, and unset "
            "`TF_USE_LEGACY_KERAS`.",
        ),
    ),
    "gru-variant-mismatch": Cause(
        "The weights are from one variant of the GRU, and the layer is the other.",
        (
            "Build the GRU with the `reset_after` that it was trained with. Weights from "
            "`CuDNNGRU` need `reset_after=True` and `recurrent_activation='sigmoid'`.",
        ),
    ),
    "weights-not-loaded": Cause(
        "Keras found no weights for a recurrent cell in the saved file. Some versions lay them "
        "out differently, above all for `Bidirectional`.",
        (
            "Load the file with the version of Keras that saved it. If this is that version, "
            "upgrade: Keras 3.0 could not load its own `Bidirectional` layers.",
            "To move between versions, save the model as `.h5`.",
        ),
    ),
    "stateful-batch-size": Cause(
        "A stateful layer keeps one state for each row of the batch, so every batch must have "
        "the same size, known in advance.",
        (
            _FIXED_BATCH.but_not("same as the batch"),
            _WHOLE_BATCHES,
            "To predict with another batch size, build a second model and copy the weights.",
        ),
    ),
    "state-shape": Cause(
        "The hidden state's shape does not fit the batch or the layer. Often the last batch is "
        "smaller than the others.",
        (
            Advice(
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
        "cuDNN needs the hidden state in one piece, and this one is a slice or a transposed view.",
        (
            "Call `.contiguous()` on the state, for an LSTM on both `h` and `c`, before passing "
            "it in.",
        ),
        True,
    ),
    "state-not-detached": Cause(
        "`backward` reached a part of the graph that an earlier call had freed. In a recurrent "
        "model, the hidden state usually carries it over from the last batch.",
        (
            "Detach the state between batches: `h = h.detach()`, and for an LSTM `c` too.",
            "If you do mean to go through one graph twice, pass `retain_graph=True` the first "
            "time.",
        ),
    ),
    "weights-not-flat": Cause(
        "A recurrent layer's weights are no longer in one block, so PyTorch copies them for "
        "cuDNN at every call. It trains correctly, but needs more time and memory.",
        (
            Advice(
                "Keras keeps the weights in its own layout, and has no setting for this. Hide the "
                "warning with `warnings.filterwarnings('ignore', 'RNN module weights')`.",
                when=(Fact.KERAS,),
            ),
            Advice(
                "Call `flatten_parameters()` on the layer after its weights are replaced or "
                "copied. It does nothing for bfloat16 weights.",
                unless=(Fact.KERAS,),
            ),
            Advice(
                "With `DataParallel` or weight dropout, call it at the start of `forward`.",
                unless=(Fact.KERAS,),
            ),
        ),
    ),
    "device-mismatch": Cause(
        "The input, the hidden state and the weights are not all on the same device.",
        (
            "Create the hidden state where the input is, as in `torch.zeros(..., "
            "device=x.device)`, and move the model and each batch with `.to(device)`. A tensor's "
            "`.to` returns a copy: assign it.",
            "Keep layers in an `nn.ModuleList`: `.to` does not see those in a plain list.",
        ),
    ),
    "dtype-mismatch": Cause(
        "The input or the hidden state has another dtype than the layer's weights.",
        (
            "Convert the input and the state, as in `x.float()`. NumPy makes float64 by default, "
            "and the weights are float32.",
        ),
    ),
    "bad-sequence-lengths": Cause(
        "The lengths of the sequences are not what PyTorch's recurrent layers need: above 0, on "
        "the CPU, and one for each sequence.",
        (
            Advice("Pass `lengths.cpu()` to `pack_padded_sequence`, as int64.", when=("CPU",)),
            Advice(
                "Pass `enforce_sorted=False` to `pack_padded_sequence`.", when=("decreasing order",)
            ),
            Advice(
                "Give `pack_padded_sequence` the `batch_first` that the input has.",
                when=("len(lengths)",),
            ),
            "Drop empty sequences from the data, or give them a length of 1 with "
            "`lengths.clamp(min=1)`.",
        ),
    ),
    "ragged-input": Cause(
        "A layer was given a ragged tensor, whose rows differ in length, and cannot take it.",
        (
            "Pad on the right, with `x.to_tensor()` or `padded_batch`, and mask the padding with "
            "`Masking` or `Embedding(mask_zero=True)`.",
        ),
    ),
    "index-out-of-range": Cause(
        "A token id or a label lies outside the table that it looks up.", (CHECK_INDICES,)
    ),
    "backward-in-eval-mode": Cause(
        "The forward pass ran in evaluation mode, where cuDNN does not keep what it needs to "
        "compute gradients.",
        (
            "Call `model.train()` before the forward pass. A validation loop may have left the "
            "model in `eval()`.",
            Advice(
                how={
                    TORCH: "For gradients in evaluation mode, as in attribution, set "
                    "`torch.backends.cudnn.enabled = False`."
                }
            ),
        ),
        True,
    ),
    "second-derivative": Cause(
        "The code takes a gradient of a gradient, as a gradient penalty or meta-learning does. "
        "cuDNN's recurrent kernels have only a first derivative.",
        (
            Advice(
                "Keep that layer off cuDNN.",
                {
                    KERAS: "Pass `use_cudnn=False` (in Keras 2, write `RNN(LSTMCell(units))`).",
                    TORCH: "Run its forward pass under `with "
                    "torch.backends.cudnn.flags(enabled=False):`.",
                },
            ),
            "Or use a loss that needs no second derivative.",
        ),
        True,
    ),
    "not-deterministic": Cause(
        "Determinism is turned on, and an operation cannot promise it as things are.",
        (
            Advice(
                "Set `CUBLAS_WORKSPACE_CONFIG=:4096:8` before CUDA starts.", when=("uses CuBLAS",)
            ),
            Advice("Call `keras.utils.set_random_seed` first.", when=("require a seed",)),
            Advice(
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
        "TFLite could not turn the recurrent layer's loop into its own operations.",
        (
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
