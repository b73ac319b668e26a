"""Tells from a name and its value whether they are a secret.

In machine learning, "token" and "key" are mostly harmless. So some names make any value a secret,
such as `password`, and others only a value that looks generated, such as `key`.
"""

from __future__ import annotations

import functools
import re

SHORTEST = 6

_CERTAIN = re.compile(
    r"(?:password|passwd|passphrase|secret|credentials?|_pwd|(?:^|_)(?:db|smtp|user|admin)_pass"
    r"|(?:api|access|secret|private|account|license|subscription|signing|encryption)_?key"
    r"|(?:api|access|auth|bearer|refresh|session|security|private|bot|hf|hub|github|gh)_?token)$"
)
_DOUBTFUL = re.compile(
    r"password|passwd|secret|apikey|credential"
    r"|(?:^|_)(?:token|key|auth|pass|pat|sig|signature|dsn|webhook)(?:_|$)"
)
_SETTING = re.compile(r"(?:^|_)(?:token|key|pat|sig)$")
_HARMLESS = re.compile(
    r"(?:^|_)(?:pad|padding|[bes]os|eot|unk|unknown|oov|mask|sep|cls|start|end|stop|next|special"
    r"|blank|per|max|min|num|sort|cache|metric|monitor|input|output|label|target|text|public)"
    r"_(?:token|key)|_(?:error|path|file|dir|sock|name|type|size|length|hash)$"
)
_WORD_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|-")
_RUN = re.compile(r"[A-Za-z0-9]{8,}")
_MIXED = re.compile(r"\d[A-Za-z]+\d|[a-z][A-Z]+\d|\d\d[A-Za-z]")
_ORDINARY = re.compile(r"[A-Za-z][a-z]{0,10}|[\d.]{0,11}")
_PATH = re.compile(r"(?![A-Za-z0-9+/]{40}$)(?:[~.]{0,2}/|[A-Z]:\\)")  # AWS's keys may begin with /


def _words(name: str) -> str:
    """Normalise a name, so that `X-Api-Key`, `xApiKey` and `X_API_KEY_2` become `x_api_key`."""
    return _WORD_BOUNDARY.sub("_", name[-80:]).lower().strip("_").rstrip("_0123456789")


@functools.lru_cache(maxsize=4096)
def may_hold_secret(name: str) -> bool:
    words = _words(name)
    return bool(_CERTAIN.search(words) or (_DOUBTFUL.search(words) and not _HARMLESS.search(words)))


def is_certain(name: str, is_setting: bool) -> bool:
    """Return True if any value of this name is a secret.

    `is_setting` says that it names an environment variable, a command's option or a URL's
    parameter.
    """
    words = _words(name)
    return bool(_CERTAIN.search(words) or (is_setting and _SETTING.search(words)))


def holds_secret(variable: str, value: str) -> bool:
    """Return True if this environment variable holds a secret."""
    if not may_hold_secret(variable) or _PATH.match(value):
        return False
    return is_certain(variable, is_setting=True) or looks_generated(value)


def looks_generated(value: str) -> bool:
    return any(len(run) >= 20 or _MIXED.search(run) for run in _RUN.findall(value))


def is_distinctive(value: str) -> bool:
    """Return True if the value is unusual enough to be redacted wherever it occurs."""
    return len(value) >= SHORTEST and not _ORDINARY.fullmatch(value)
