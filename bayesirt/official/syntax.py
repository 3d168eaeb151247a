"""The parts of an SPSS syntax file that describe a fixed-width data file. Nothing in it is run."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from bayesirt.data.columns import code
from bayesirt.errors import InputError

_TOKEN = re.compile(r""""[^"\n]*"|'[^'\n]*'|[/()]|[^\s/(),="']+""")
_FIELD = re.compile(
    r"([A-Za-z]\w*)\s+(\d{1,6})\s*(?:-\s*(\d{1,6}))?\s*(?:\(\s*([AF]?)\s*,?\s*(\d?)\s*\))?", re.IGNORECASE
)
_COMMAND = re.compile(
    r"^[ \t]*(data\s+list|(?:add\s+)?val(?:ue)?\s+lab\w*|miss\w*\s+val\w*|var\w*\s+lab\w*|formats?|exe\w*|save|recode)\b",
    re.IGNORECASE | re.MULTILINE,
)


class Field(NamedTuple):
    """Columns counted from 0, the end excluded. `decimals` are implied where a number has no point."""

    start: int
    stop: int
    decimals: int


@dataclass
class Syntax:
    """Names are in upper case."""

    data_file: str = ""
    fields: dict[str, Field] = field(default_factory=dict)
    values: dict[str, dict[str, str]] = field(default_factory=dict)
    missing: dict[str, set[str]] = field(default_factory=dict)


def is_syntax(text: str) -> bool:
    return bool(re.search(r"^\s*data\s+list", text, re.IGNORECASE | re.MULTILINE))


def parse_syntax(text: str) -> Syntax:
    syntax = Syntax()
    pieces = _COMMAND.split(re.sub(r"^[ \t]*\*.*$", "", text, flags=re.MULTILINE))
    for command, rest in zip(pieces[1::2], pieces[2::2], strict=True):
        kind = " ".join(command.lower().split())
        # A command ends at a full stop that ends a line.
        body = re.split(r"\.[ \t\r]*$", rest, maxsplit=1, flags=re.MULTILINE)[0]
        if kind == "data list":
            _read_fields(syntax, body)
        elif kind.startswith(("val", "add")):
            for names, tokens in _groups(syntax, body):
                pairs = zip(tokens[::2], tokens[1::2], strict=False)
                labels = {code(_plain(value)): _plain(label) for value, label in pairs}
                for name in names:
                    earlier = syntax.values.get(name, {}) if kind.startswith("add") else {}
                    syntax.values[name] = earlier | labels
        elif kind.startswith("miss"):
            for names, tokens in _groups(syntax, body):
                syntax.missing |= {name: {code(_plain(value)) for value in tokens} for name in names}
    if not syntax.fields:
        raise InputError("It has no DATA LIST with column positions.")
    return syntax


def _plain(token: str) -> str:
    return token[1:-1].strip() if token[0] in "\"'" else token


def _read_fields(syntax: Syntax, body: str) -> None:
    if named := re.search(r"""file\s*=\s*["']([^"']*)["']""", body, re.IGNORECASE):
        syntax.data_file = re.split(r"[/\\]", named[1])[-1]
        body = body[named.end() :]
    for name, start, stop, _, decimals in _FIELD.findall(body):
        if not 1 <= int(start) <= int(stop or start):
            raise InputError(f"It puts {name} in the columns {start} to {stop}.")
        syntax.fields[name.upper()] = Field(int(start) - 1, int(stop or start), int(decimals or 0))


def _groups(syntax: Syntax, body: str) -> Iterator[tuple[list[str], list[str]]]:
    """Each list of variables, with ranges such as `A to B` filled in, and the values that follow it."""
    order = list(syntax.fields)
    names: list[str] = []
    values: list[str] = []
    previous = ""
    for token in [*_TOKEN.findall(body), "/"]:
        word = token.upper()
        if token in "/)" or (values and word in syntax.fields):
            yield names, values
            names, values = [], []
        if word in syntax.fields:
            if previous == "TO" and names:
                names += order[order.index(names[-1]) + 1 : order.index(word) + 1]
            else:
                names.append(word)
        elif token not in "/()" and not token[0].isalpha():
            values.append(token)
        previous = word
