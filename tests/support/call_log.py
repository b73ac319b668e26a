"""Reads what really happened from the stand-in's log, with none of the package's own means."""

STEP = "cudnnRNNForward"


def ran_cudnn(standin):
    """Whether cuDNN trained a recurrent layer, which takes a pass in each direction."""
    names = {call.name for call in standin.calls()}
    assert (STEP in names) == ("cudnnRNNBackwardWeights_v8" in names)
    return STEP in names


def is_wait(call):
    """TensorFlow and JAX wait without a call, so their copies to the host count too."""
    return "Synchronize" in call.name or "DtoH" in call.name or call.name == "cudaMemcpy"


def waits_by_step(standin):
    """The number of waits in each step of a model that has one layer on cuDNN."""
    counts = []
    for call in standin.calls():
        if call.name == STEP:
            counts.append(0)
        elif counts:
            counts[-1] += is_wait(call)
    return counts


def stalls_by_step(standin):
    """As `waits_by_step`, without the waits that follow another with no kernel in between."""
    counts, has_work = [], False
    for call in standin.calls():
        if call.name == STEP:
            counts.append(0)
        if call.name == STEP or "LaunchKernel" in call.name:
            has_work = True
        elif counts and is_wait(call):
            counts[-1] += has_work
            has_work = False
    return counts
