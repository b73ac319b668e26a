"""Takes passwords, keys and tokens out of text that is going to be saved.

Redact a text before cutting it short, since half a token is no longer recognised. Every pattern
here takes linear time: it is bounded, or it cannot start again inside what it has just read.
"""

from __future__ import annotations

import functools
import os
import re
import urllib.parse
from collections.abc import Callable, Iterator
from typing import Any

from rnn_profiler_magic.common import secret_names

MARK = "[redacted]"

_TOKEN_SHAPES = (
    r"(?:hf|api_org|gsk|r8|npm|gh[pousr])_[A-Za-z0-9]{20,}",  # Hugging Face, GitHub and others
    r"(?:github_pat_|glpat-|wandb_v1_|pypi-AgE|KGAT_)[\w-]{16,}",  # also GitLab, W&B and Kaggle
    r"sk-(?=[a-z-]{0,40}[A-Z0-9])[\w-]{20,}",  # OpenAI and Anthropic
    r"[sr]k_(?:live|test)_\w{16,}",  # Stripe
    r"(?:AKIA|ASIA)[A-Z0-9]{16}",  # AWS
    r"(?:AIza|GOCSPX-|1//0)[\w-]{20,}|ya29\.[\w.-]{20,}",  # Google
    r"(?:xox[a-z]|xapp)-[\w-]{10,}",  # Slack
    r"dapi[0-9a-f]{32}",  # Databricks
    r"eyJ[\w-]{10,}(?:\.[\w-]+){0,4}",  # JWT
)
# A token may follow an escape, a colour code or an encoded character with no gap.
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2})|(?<=[0-9\[]m))"
_TOKEN = re.compile(rf"(?=[aAdeEgGhKnprswxy1]){_WORD_START}(?:{'|'.join(_TOKEN_SHAPES)})")
# In each of these, the first group stays and the rest is the secret.
_AFTER_A_LEAD = [
    re.compile(pattern)
    for pattern in (
        r"(://)[^\s/\"'<>]+(?=@)",
        r"(hooks\.slack\.com/\w{1,20}/|discord\.com/api/webhooks/|api\.telegram\.org/bot)[\w/:-]+",
        r"(?i)((?:authorization|cookie)\\?[\"']?\]? ?[:=] ?(?:[bf]?\\?[\"'])?)(?! )[^\"'\\\r\n]+",
        r"(?i)(\bbearer +)(?=[\w.~+/-]{0,19}\d|[\w.~+/-]{20})[\w.~+/=-]{8,}",
        r"(\bcurl\b[^\n]{0,200}?[ '](?:-u|--user)[ =',\"]{1,4})[^\s'\":]{0,200}:[^\s'\"]+",
        # A key of W&B looks like a commit's hash, so only the words before it tell them apart.
        r"(?i)(\b(?:wandb|w&b)[^\n]{0,60}?(?:login|key)[^\n]{0,40}?)\b(?:local-)?[0-9a-f]{40}\b",
    )
]
_BEGIN, _END = (rf"-----{x} [A-Z ]{{0,20}}PRIVATE KEY[A-Z ]{{0,10}}-----" for x in ("BEGIN", "END"))
_WHOLE_KEY = re.compile(rf"(?s){_BEGIN}(?:(?!-----).){{0,12000}}+{_END}")
# One end of a private key may have been cut off. Then its lines are known by the other end.
_GAP = r"(?:\s|\\[nr]){0,80}+"
_KEY_LINE = rf"(?:{_BEGIN}|{_END}|[A-Za-z0-9+/=]{{16,}}|[A-Za-z0-9+/=]{{1,15}}+(?={_GAP}{_END}))"
_KEY_LINES = re.compile(rf"{_KEY_LINE}(?:{_GAP}{_KEY_LINE})*+")

_NAME = re.compile(
    r"(?<![\w-])(?P<name>[\w-]++)"
    r"(?P<link>(?:\\?[\"']\]?)?[ \t]{0,20}(?:: ?str ?=|==?|:(?!:))[ \t]{0,20}"  # name = value
    r"|(?P<comma>[\"'], ?(?=[\"'])))"  # ["--name", "value"]
    r"|(?<![\w-])(?P<flag>--[\w-]++) (?!-)"  # --name value
)
_QUOTED = re.compile(
    r"[bfru]?(?:\"{3}|'{3})([^\"'\n]*)"
    r"|[bfru]?\"((?:[^\"\\\n]|\\.)*)|[bfru]?'((?:[^'\\\n]|\\.)*)|\\[\"']([^\\\n]*)"
)
_BARE = re.compile(r"([^\s\"'`,;&)}\\]+)")
_BARE_TOKEN = re.compile(r"([\w.~+/%-]+=*)")
_CALL_OR_ITEM = re.compile(r"[A-Za-z_][\w.]*[(\[]|[(\[{]|(?:None|True|False|null|true|false)\b")
_VARIABLE = re.compile(r"[A-Za-z_.]{1,30}(?![^\s,;)])")

_known: set[str] = set()  # This only grows, since a log outlasts the variable that it quotes.


def remember(secret: str) -> None:
    """Redact this value from now on, unless it could also occur in ordinary text."""
    secret = secret.strip()
    if secret_names.is_distinctive(secret):
        _known.update((secret, repr(secret)[1:-1], _as_in_a_url(secret)))


def watch_environment(tell: Callable[[str], object]) -> None:
    """Call `tell` with each secret that this process puts into its environment, as it does so.

    A child may crash right afterwards, and by then the kernel has to know what to redact in its
    log. This wraps `os.putenv`, which `os.environ` calls, because an audit hook would also slow
    every call of `id`.
    """
    put = os.putenv

    @functools.wraps(put)
    def putenv(name: Any, value: Any, /) -> None:
        put(name, value)
        if secret_names.holds_secret(os.fsdecode(name), text := os.fsdecode(value)):
            remember(text)
            tell(text)

    os.putenv = putenv


def redact(text: str) -> str:
    if len(text) < secret_names.SHORTEST:
        return text
    for name in filter(secret_names.may_hold_secret, os.environ):
        if secret_names.holds_secret(name, value := os.environ.get(name, "")):
            remember(value)
    for secret in sorted(_known.copy(), key=len, reverse=True):
        text = text.replace(secret, MARK)
    if "PRIVATE KEY" in text:
        text = _WHOLE_KEY.sub(MARK, text)
        text = _KEY_LINES.sub(lambda x: MARK if "PRIVATE KEY" in x[0] else x[0], text)
    text = _TOKEN.sub(MARK, text)
    for pattern in _AFTER_A_LEAD:
        text = pattern.sub(rf"\1{MARK}", text)
    return "".join(_without_assigned_secrets(text))


def _as_in_a_url(secret: str) -> str:
    return urllib.parse.quote(secret, safe="", errors="replace")


def _without_assigned_secrets(text: str) -> Iterator[str]:
    done = 0
    for named in _NAME.finditer(text):
        if named.start() >= done and (value := _secret_after(named)):
            start, end = value.span(value.lastindex or 0)
            yield text[done:start] + MARK
            done = end
    yield text[done:]


def _secret_after(named: re.Match[str]) -> re.Match[str] | None:
    """Match the value that this name is given, if it is a secret.

    The last group of the match is the value without its quotes.
    """
    text, name, position = named.string, named["name"] or named["flag"], named.end()
    if not secret_names.may_hold_secret(name):
        return None
    if named["comma"] and not (name.startswith("--") or name.isupper()):
        return None  # a list of words
    is_option = name.startswith("--") or text.endswith(("?", "&"), 0, named.start())
    is_certain = secret_names.is_certain(name, is_setting=is_option or name.isupper())
    value = _QUOTED.match(text, position)
    if value is None:
        is_spaced = (named["link"] or "").endswith(" = ")
        if _CALL_OR_ITEM.match(text, position) or (is_spaced and _VARIABLE.match(text, position)):
            return None  # code that fetches the secret
        value = (_BARE if is_certain else _BARE_TOKEN).match(text, position)
    if value is None or not (content := value[value.lastindex or 0]):
        return None
    return value if is_certain or secret_names.looks_generated(content) else None
