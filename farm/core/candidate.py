"""One way to compute a case: a backend, an implementation and a config."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from farm.core.rows import Row


@dataclass(frozen=True, order=True)
class Candidate:
    backend: str
    implementation: str = ""
    """Empty for the most preferred one that accepts the case."""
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

    def columns(self) -> Row:
        """Returns the columns of a row that name this candidate."""
        implementation = self.implementation or None
        return {"backend": self.backend, "implementation": implementation, "config": self.config_text}

    def __str__(self) -> str:
        name = "/".join(filter(None, [self.backend, self.implementation]))
        return " ".join([name, *(f"{knob}={value}" for knob, value in self.config.items())])


def config_text(config: dict[str, Any] | None) -> str:
    return json.dumps(config, sort_keys=True) if config else "{}"


def knob_word(name: str, value: Any) -> str:
    """As --knob takes it."""
    return f"{name}={value if isinstance(value, str) else json.dumps(value)}"


def knob_words(config: str | None) -> list[str]:
    """For the column `config`."""
    return [knob_word(*knob) for knob in json.loads(config or "{}").items()]
