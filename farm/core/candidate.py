"""One way to compute a case: a backend, an implementation and a config."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from farm.core.rows import Row


@dataclass(frozen=True, order=True)
class Candidate:
    """A Candidate names one way to compute a case: a backend, an implementation and a config."""

    backend: str
    implementation: str = ""
    """An empty name means the most preferred implementation that accepts the case."""
    config_text: str = "{}"
    """This is the config as JSON, as the column `config` stores it."""

    @classmethod
    def of(cls, backend: str, implementation: str, config: Mapping[str, Any]) -> "Candidate":
        """Makes a candidate from a config that is given as a mapping."""
        return cls(backend, implementation, config_text(dict(config)))

    @classmethod
    def in_row(cls, row: Row) -> "Candidate":
        """Returns the candidate that a row names."""
        return cls(row["backend"], row["implementation"] or "", row["config"])

    @property
    def config(self) -> dict[str, Any]:
        """Returns the value of each knob, by name."""
        return json.loads(self.config_text)

    def columns(self) -> Row:
        """Returns the columns of a row that name this candidate."""
        implementation = self.implementation or None
        return {"backend": self.backend, "implementation": implementation, "config": self.config_text}

    def __str__(self) -> str:
        name = "/".join(filter(None, [self.backend, self.implementation]))
        return " ".join([name, *(f"{knob}={value}" for knob, value in self.config.items())])


def config_text(config: dict[str, Any] | None) -> str:
    """Returns a config as JSON with sorted keys, so that equal configs give equal text."""
    return json.dumps(config, sort_keys=True) if config else "{}"


def knob_word(name: str, value: Any) -> str:
    """Formats one knob as NAME=VALUE, which is what --knob takes."""
    return f"{name}={value if isinstance(value, str) else json.dumps(value)}"


def knob_words(config: str | None) -> list[str]:
    """Returns NAME=VALUE for each knob in a value of the column `config`."""
    return [knob_word(*knob) for knob in json.loads(config or "{}").items()]
