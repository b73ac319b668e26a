"""Tells how a process ended, from its return code or from what a shell printed."""

import re
import signal
from dataclasses import dataclass


@dataclass(frozen=True)
class Ending:
    """How the process ended, and the cause to give if the log has nothing better."""

    text: str
    cause: str


# These are Linux's numbers. They are needed where the log is read on a system that lacks a signal.
_SIGNALS = {
    4: ("SIGILL", "illegal-instruction"),
    6: ("SIGABRT", "native-abort"),
    7: ("SIGBUS", "bus-error"),
    8: ("SIGFPE", "arithmetic-fault"),
    9: ("SIGKILL", "killed"),
    11: ("SIGSEGV", "segfault"),
    15: ("SIGTERM", "terminated"),
    1: ("SIGHUP", "terminated"),
    2: ("SIGINT", "terminated"),
}
_NTSTATUS = {
    0xC0000005: ("STATUS_ACCESS_VIOLATION", "segfault"),
    0xC0000017: ("STATUS_NO_MEMORY", "host-out-of-memory"),
    0xC000001D: ("STATUS_ILLEGAL_INSTRUCTION", "illegal-instruction"),
    0xC0000094: ("STATUS_INTEGER_DIVIDE_BY_ZERO", "arithmetic-fault"),
    0xC00000FD: ("STATUS_STACK_OVERFLOW", "segfault"),
    0xC0000135: ("STATUS_DLL_NOT_FOUND", "missing-library"),
    0xC0000139: ("STATUS_ENTRYPOINT_NOT_FOUND", "missing-library"),
    0xC000013A: ("STATUS_CONTROL_C_EXIT", "terminated"),
    0xC0000374: ("STATUS_HEAP_CORRUPTION", "native-abort"),
    # Despite its name, this is what the C runtime's abort() gives.
    0xC0000409: ("STATUS_STACK_BUFFER_OVERRUN", "native-abort"),
}
# Shells, faulthandler and Windows name the endings in these words.
_SPELLED = {
    "Aborted": -6,
    "Abort trap": -6,
    "IOT instruction": -6,
    "Bus error": -7,
    "Floating point exception": -8,
    "Floating-point exception": -8,
    "Illegal instruction": -4,
    "Killed": -9,
    "Segmentation fault": -11,
    "Terminated": -15,
    "access violation": 0xC0000005,
    "stack overflow": 0xC00000FD,
    **{name: -number for number, (name, _) in _SIGNALS.items()},
}
_SPELLED_ENDING = re.compile(
    r"(?:^|Fatal Python error: |Windows fatal exception: |^\S+ +(?:line \d+: +)?\d+ +|^zsh: "
    r"|\*\*\* |[Ss]ignal:? )"
    rf"({'|'.join(_SPELLED)})(?:$| \(core dumped\)|: \d+\b|  | received|\)| \()",
    re.IGNORECASE,
)
_NUMBERED_ENDING = re.compile(
    r"(?:exit(?:ed)?(?: with)?(?: exit)? ?(?:code|status)|return ?code|exception: code)[:= ]{1,3}"
    r"(0x[0-9a-f]{1,8}|-?\d{1,10})\b",
    re.IGNORECASE,
)
KERNEL_DIED = re.compile(
    r"Restarter: restart|[Kk]ernel (?:process )?(?:appears to have |has )?(?:died|crashed)"
)


def ending_of_code(returncode: int) -> Ending:
    """Read a return code: a signal as Python (-n) or a shell (128+n) gives it, or an NTSTATUS."""
    status = returncode & 0xFFFFFFFF
    if status >> 28 == 0xC:
        name, cause = _NTSTATUS.get(status, ("Windows status", "unknown"))
        return Ending(f"{name} (0x{status:08X})", cause)
    number = -returncode if returncode < 0 else returncode - 128
    if not 0 < number < (65 if returncode < 0 else 32):
        return Ending(f"exit code {returncode}", "unknown" if returncode else "none")
    try:
        name = signal.Signals(number).name
    except ValueError:
        name = _SIGNALS.get(number, ("", ""))[0]
    cause = dict(_SIGNALS.values()).get(name, "unknown")
    return Ending(f"{name} (signal {number})" if name else f"signal {number}", cause)


def ending_in_line(line: str) -> Ending | None:
    """Read what a shell, an IDE or faulthandler says about the end of the process."""
    if match := _NUMBERED_ENDING.search(line):
        return ending_of_code(int(match[1], 16 if "x" in match[1].lower() else 10))
    if match := _SPELLED_ENDING.search(line.strip()):
        for spelling, code in _SPELLED.items():
            if spelling.lower() == match[1].lower():
                if code > 0:
                    return ending_of_code(code)
                name, cause = _SIGNALS[-code]
                return Ending(f"{name} (signal {-code})", cause)
    return None
