"""Warnings after which training goes on correctly, but slowly."""

from rnn_profiler_magic.crashes.causes.cause import KERAS, Cause, Rank, Tip, phrases
from rnn_profiler_magic.crashes.causes.shared_steps import MATCHED_LIBRARIES
from rnn_profiler_magic.crashes.situation import Fact

CAUSES = {
    "cudnn-fallback": Cause(
        summary="A recurrent layer does not meet cuDNN's conditions, so it runs on generic "
        "kernels. It trains correctly, but often several times slower.",
        example="will not use cuDNN kernels",
        signatures=phrases(
            "will not use cuDNN kernel",
            "is not optimized for performance ... CuDNN",
            "PyTorch was compiled without cuDNN",
            rank=Rank.NOTICE,
        ),
        next_steps=(
            Tip(
                how={
                    KERAS: "Run `%rnncheck model` to see which setting keeps each layer off cuDNN."
                },
                unless=("PyTorch was compiled without",),
            ),
            Tip(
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
    "weights-not-flat": Cause(
        summary="A recurrent layer's weights are no longer in one block, so PyTorch copies them "
        "for cuDNN at every call. It trains correctly, but needs more time and memory.",
        example="RNN module weights are not part of single contiguous chunk",
        signatures=phrases(
            "RNN module weights are not part of single contiguous chunk",
            rank=Rank.NOTICE,
        ),
        next_steps=(
            Tip(
                "Keras keeps the weights in its own layout, and has no setting for this. Hide the "
                "warning with `warnings.filterwarnings('ignore', 'RNN module weights')`.",
                when=(Fact.KERAS,),
            ),
            Tip(
                "Call `flatten_parameters()` on the layer after its weights are replaced or "
                "copied. It does nothing for bfloat16 weights.",
                unless=(Fact.KERAS,),
            ),
            Tip(
                "With `DataParallel` or weight dropout, call it at the start of `forward`.",
                unless=(Fact.KERAS,),
            ),
        ),
    ),
}
