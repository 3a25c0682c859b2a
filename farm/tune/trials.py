"""The words of a search, as its rows spell them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from farm.jobs import config_text

# Column `stage`
BASELINE = "baseline"
"""The default by itself, as `farm run` measures it."""
SEARCH = "search"
FINAL = "final"
"""The best of several races, against each other."""
CONFIRM = "confirm"
"""The chosen candidate against the default, in a process that took no part in choosing it."""

# Column `role`
DEFAULT = "default"
CONTROL = "control"
"""The default, built a second time. Its distance from the default is the race's own error."""
CANDIDATE = "candidate"

# Column `stop_reason`
DUPLICATE = "duplicate"
OUTPACED = "outpaced"


@dataclass(frozen=True, order=True)
class Candidate:
    backend: str
    implementation: str
    config_text: str = "{}"
    """As in the column `config`."""

    @classmethod
    def of(cls, backend: str, implementation: str, config: Mapping[str, Any]) -> "Candidate":
        return cls(backend, implementation, config_text(dict(config)))

    @classmethod
    def in_row(cls, row: Mapping[str, Any]) -> "Candidate":
        return cls(row["backend"], row["implementation"] or "", row["config"])

    @property
    def config(self) -> dict[str, Any]:
        return json.loads(self.config_text)

    def columns(self) -> dict[str, str]:
        return {"backend": self.backend, "implementation": self.implementation, "config": self.config_text}

    def __str__(self) -> str:
        knobs = (f"{knob}={value}" for knob, value in self.config.items())
        return " ".join((f"{self.backend}/{self.implementation}", *knobs))
