"""An event without its secrets. All of its text is searched, so a new field needs nothing here."""

from __future__ import annotations

import dataclasses
from typing import Any, TypeVar, cast

from rnn_profiler_magic.common.redaction import redact

T = TypeVar("T")

# A snapshot or a layer is found again by these, so they have to stay exact.
_EXACT_FIELDS = ("path", "loading_source")


def redacted(value: T) -> T:
    return cast(T, _redacted(value))


def _redacted(value: Any) -> Any:
    if isinstance(value, str):
        return redact(value)
    if type(value) is tuple:
        return tuple(map(_redacted, value))
    if isinstance(value, dict):
        return {key: _redacted(item) for key, item in value.items()}
    if hasattr(value, "__dataclass_fields__"):
        names = (x.name for x in dataclasses.fields(value) if x.name not in _EXACT_FIELDS)
        return dataclasses.replace(value, **{x: _redacted(getattr(value, x)) for x in names})
    return value
