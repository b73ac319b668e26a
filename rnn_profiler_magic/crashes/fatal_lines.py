"""Puts the line with which native code ends a process into plain words."""

import re
from collections.abc import Iterable

# These numbers are from TensorFlow's DataType enum.
_DTYPES = {
    "1": "float32",
    "2": "float64",
    "3": "int32",
    "4": "uint8",
    "7": "string",
    "9": "int64",
    "10": "bool",
    "14": "bfloat16",
    "19": "float16",
}
_RELATIONS = {
    "==": "equal to",
    "!=": "different from",
    "<=": "at most",
    ">=": "at least",
    "<": "less than",
    ">": "greater than",
}
_VALUES = r"\((?P<left>[^()]{1,60}?) vs\. (?P<right>[^()]{1,60})\)"
_DTYPE_CHECK = re.compile(rf"Check failed: dtype\(\) ?== ?expected_dtype {_VALUES}")
_COMPARISON = re.compile(
    r"Check failed: (?P<a>.{1,120}?) ?(?P<relation>[=!<>]=|(?<= )[<>](?= )) ?(?P<b>.{1,120}?) "
    + _VALUES
)
_CHECK = re.compile(r"Check failed: (?P<a>\S.{0,119})|Assertion [`'](?P<b>.{1,120}?)' failed")
_MEANINGS = (
    (
        r"work_element_count ?> ?0",
        "a GPU kernel was asked to work on a tensor with no elements, such as an empty batch",
    ),
    (
        r"Check failed: .{0,80}CUDNN_STATUS_SUCCESS",
        "a call to cuDNN reported an error, and the framework cannot go on after one there",
    ),
    (
        r"Unexpected Event status",
        "the framework asked the GPU whether its work was done, and got an error back",
    ),
    (
        rf"Check failed: NDIMS ?== ?dims\(\) {_VALUES}",
        "an operation needs a tensor with {left} dimensions, and was given one with {right}",
    ),
    (
        rf"Check failed: 1 ?== ?NumElements\(\) {_VALUES}",
        "an operation needs a single number, and was given a tensor of {right} elements",
    ),
    (
        rf"Check failed: d ?< ?dims\(\) {_VALUES}",
        "an operation asked for axis {left} of a tensor that has only {right} dimensions",
    ),
    (
        rf"Check failed: new_num_elements ?== ?NumElements\(\) {_VALUES}",
        "a tensor of {right} elements was to be reshaped into one of {left}",
    ),
    (
        r"Check failed: (?:size ?>= ?0|0 ?<= ?new_num_elements)",
        "a tensor's size came out negative, from a wrong shape or one too large to count",
    ),
    (r"Check failed: ret ?== ?0 .{0,40}Thread", "the system refused to start another thread"),
    (
        r"Non-OK-status: .{0,400}[Ss]tatus: (?P<why>.{1,120})",
        "a step that must succeed did not, and reported `{why}`",
    ),
    (r"std::bad_alloc", "native code asked for more RAM than the system would give"),
    (
        r"terminate called after throwing an instance of '(?P<name>[^']{1,80})'",
        "C++ code raised an exception, `{name}`, that nothing caught",
    ),
    (
        r"double free|(?:free|malloc|munmap_chunk)\(\): |corrupted (?:size|double)|stack smashing",
        "native code damaged its own bookkeeping earlier on, which is a bug in a library",
    ),
    (r"OMP: Error #15", "two copies of the OpenMP threading library were loaded into one process"),
)


def in_words(messages: Iterable[str]) -> str | None:
    """Return a sentence that explains the first of these fatal messages that is recognised."""
    for message in messages:
        if meaning := _meaning(" ".join(message.split())):
            return f"The fatal line means that {meaning}."
    return None


def _meaning(message: str) -> str | None:
    if match := _DTYPE_CHECK.search(message):
        got, wanted = (_DTYPES.get(x, f"type number {x}") for x in match.groups())
        return f"an operation expected a tensor of {wanted} values, and was given one of {got}"
    for pattern, meaning in _MEANINGS:
        if match := re.search(pattern, message):
            return meaning.format_map(match.groupdict())
    if match := _COMPARISON.search(message):
        return (
            f"the code needs `{match['a']}` to be {_RELATIONS[match['relation']]} `{match['b']}`, "
            f"but the two were {match['left']} and {match['right']}"
        )
    if match := _CHECK.search(message):
        return f"a condition that the code relies on did not hold: `{match['a'] or match['b']}`"
    return None
