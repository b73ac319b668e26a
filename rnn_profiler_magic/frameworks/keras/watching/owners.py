"""Finds the Keras layer that an op belongs to, from the op's name."""

from __future__ import annotations

import collections
import functools
import re
from typing import Any

from rnn_profiler_magic.capture.layer_costs import Owners
from rnn_profiler_magic.frameworks.keras import model_tree

_SUFFIX = re.compile(r"_\d+$")


def of_model(model: Any) -> Owners:
    inner: dict[str, dict[str, str]] = collections.defaultdict(dict)
    ends = {path for path, _ in model_tree.recurrent(model)}  # A cell counts as its layer.
    walked = list(model_tree.walk(model))
    first_path = {id(layer): path for path, layer in walked}  # A shared layer has several.
    for path, layer in walked:
        inner[path] = {x.name: first_path[id(x)] for x in model_tree.children(layer)}

    @functools.cache
    def owner(scope: str) -> str | None:
        tokens = scope.split("/")
        # TensorFlow adds _1 to a scope that is entered twice, as some Keras versions do to all.
        has_suffixes = model.name not in tokens and any(_stem(x) == model.name for x in tokens)
        path = model.name
        for token in tokens:
            names = (_stem(token), token) if has_suffixes else (token, _stem(token))
            if path not in ends:
                path = next((inner[path][name] for name in names if name in inner[path]), path)
        return None if path == model.name else path

    return Owners([path for path, _ in walked], owner)


def _stem(token: str) -> str:
    return _SUFFIX.sub("", token)
