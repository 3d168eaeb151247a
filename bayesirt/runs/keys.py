"""`Key`: what names one fit of a run, in memory and on disk."""

import hashlib
import json
import re
from typing import NamedTuple

from bayesirt.data.assessment import Part
from bayesirt.spec.specification import Spec, Target

LONGEST_WORD, LONGEST_NAME = 20, 160


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


class Key(NamedTuple):
    method: str
    part: Part
    spec: Spec
    target: Target = Target.FIGURES

    @property
    def label(self) -> str:
        return ", ".join(filter(None, [self.method, *self.part, self.spec.label]))

    @property
    def stem(self) -> str:
        """Readable, safe on any file system, and distinct for distinct keys. A factor at its default is not in it."""
        start = self.target.value if self.target is Target.FACTS else self.method
        changes = [f"{factor}-{level}" for factor, level in self.spec.variant]
        words = [start, *self.part, *self.spec.model_levels(self.target).values()]
        readable = re.sub(r"[^A-Za-z0-9_-]+", "", "_".join(word[:LONGEST_WORD] for word in (*words, *changes) if word))
        return f"{readable[:LONGEST_NAME]}_{digest(json.dumps([*words, *self.spec.variant]).encode())[:8]}"
