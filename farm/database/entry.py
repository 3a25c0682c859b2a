"""What was found for one case on one device, and its flat record, which is the same in every format."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from farm.settings import SETTINGS
from farm.tune.trials import Candidate
from registry.target import TARGET_KINDS

VERDICTS = ("win", "tie", "no_default")

COLUMNS: dict[str, type] = {
    **dict.fromkeys(("key", "command", "op", "direction", "dtype"), str),
    "count": int,
    **dict.fromkeys(("target", "device"), str),
    "threads": int,
    **dict.fromkeys(("verdict", "backend", "implementation"), str),
    "config": dict,
    **dict.fromkeys(("default_backend", "default_implementation"), str),
    "default_config": dict,
    **dict.fromkeys(("default_us", "tuned_us", "gain", "gain_low", "gain_high"), float),
    "versions": dict,
    **dict.fromkeys(("measured", "stale"), str),
    **dict.fromkeys(("default_launch_us", "launch_us"), float),
    **dict.fromkeys(("settings", "solution"), dict),
}
OPTIONAL = ("default_launch_us", "launch_us", "settings", "solution")
"""Left out of a file in which no entry has them."""
_MAY_BE_NULL = ("default_implementation", "default_us", "gain", "gain_low", "gain_high", "stale", *OPTIONAL)
_KIND_WORDS = {
    str: "text",
    int: "a whole number above 0",
    float: "a number, 0 or more",
    dict: "a flat object",
}
_KEY = re.compile(r"[0-9a-f]{16}")


@dataclass(frozen=True, kw_only=True)
class Entry:
    key: str
    command: str
    op: str
    direction: str
    dtype: str
    count: int
    target: str
    device: str
    threads: int
    verdict: str
    winner: Candidate
    default: Candidate
    default_us: float | None
    tuned_us: float
    gain: float | None
    gain_low: float | None
    gain_high: float | None
    versions: Mapping[str, str]
    measured: str
    """When the tuning run began, in UTC."""
    stale: str | None = None
    """Which of its versions are older than those of other entries for the device."""
    default_launch_us: float | None = None
    launch_us: float | None = None
    settings: Mapping[str, Any] | None = None
    """Those of `ARITHMETIC` that were off their default."""
    solution: Mapping[str, str] | None = None

    def setting(self, name: str) -> Any:
        return (self.settings or {}).get(name, SETTINGS[name].default)

    @property
    def saved_us(self) -> float:
        """Per pass over the workload."""
        return self.count * ((self.default_us or self.tuned_us) - self.tuned_us)

    @property
    def place(self) -> tuple[str, str, int]:
        """Times are comparable only within one of these."""
        return self.target, self.device, self.threads

    @property
    def beats_default(self) -> bool:
        return self.verdict != "tie"

    def record(self) -> dict[str, Any]:
        values = vars(self) | {"versions": dict(sorted(self.versions.items()))}
        for prefix, candidate in (("", self.winner), ("default_", self.default)):
            values[f"{prefix}backend"] = candidate.backend
            values[f"{prefix}implementation"] = candidate.implementation or None
            values[f"{prefix}config"] = candidate.config
        return {name: values[name] for name in COLUMNS if name not in OPTIONAL or values[name] is not None}

    @classmethod
    def from_record(cls, record: Any) -> "Entry":
        """Raises `ValueError` with the cause. Fields that a later release adds are passed over."""
        if not isinstance(record, Mapping):
            raise ValueError("it is not an object")
        values = {name: _checked(name, record.get(name)) for name in COLUMNS}
        if not _KEY.fullmatch(values["key"]):
            raise ValueError(f"key must be 16 hexadecimal digits, not {_shown(values['key'])}")
        kind, _, architecture = values["target"].partition(":")
        if kind not in TARGET_KINDS or not architecture:
            raise ValueError(f"target must be like cpu:x86_64-avx2, not {_shown(values['target'])}")
        if values["verdict"] not in VERDICTS:
            raise ValueError(f"verdict must be one of {', '.join(VERDICTS)}, not {_shown(values['verdict'])}")
        for name in ("versions", "solution"):
            if not all(isinstance(each, str) for each in (values[name] or {}).values()):
                raise ValueError(f"each value in {name} must be text")
        winner, default = (
            Candidate.of(
                values.pop(f"{prefix}backend"),
                values.pop(f"{prefix}implementation") or "",
                values.pop(f"{prefix}config"),
            )
            for prefix in ("", "default_")
        )
        return cls(**values, winner=winner, default=default)


def _checked(name: str, value: Any) -> Any:
    kind = COLUMNS[name]
    if value is None or value == "":
        if name in _MAY_BE_NULL:
            return None
        raise ValueError(f"it has no {name}")
    if kind is float and type(value) is int and value < 2**63:
        value = float(value)
    if type(value) is not kind or not _is_sound(value):
        raise ValueError(f"{name} must be {_KIND_WORDS[kind]}, not {_shown(value)}")
    return value


def _is_sound(value: Any) -> bool:
    if isinstance(value, dict):
        return not any(isinstance(each, list | dict) for each in value.values())
    if isinstance(value, float):
        return math.isfinite(value) and value >= 0
    if isinstance(value, int):
        return 0 < value < 2**63
    return not re.search("[\0\ud800-\udfff]", value)  # CSV and Parquet could not hold them


def _shown(value: Any) -> str:
    return json.dumps(value, default=str)[:60]
