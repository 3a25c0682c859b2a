"""What an artifact depends on, and how two such records differ."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from farm.wording import counted

if TYPE_CHECKING:
    from farm.worker.building import Recipe


def ingredients_of(recipe: "Recipe") -> dict[str, Any]:
    from farm.cache.fingerprint import fingerprint

    pipeline, program = recipe.pipeline, recipe.program
    ingredients = {
        "key": program.signature.key,
        "backend": recipe.backend.name,
        "implementation": recipe.implementation.name,
        "config": recipe.config,
        "knobs": dict(program.knobs),
        "code": fingerprint(recipe.implementation.builder, program.function, type(program.signature)),
        "backend_code": fingerprint(recipe.backend.pipeline, type(pipeline)),
        "target": str(pipeline.target),
        "threads": pipeline.threads if pipeline.target.kind == "cpu" else None,
        "compiler": pipeline.identity(),
    }
    return json.loads(json.dumps(ingredients))  # as an entry gives them back, without tuples


def differences(stored: Mapping[str, Any], here: Mapping[str, Any]) -> list[str]:
    """Why an entry is not the one that would be looked up here."""
    if stored["target"] != here["target"]:
        return [f"built for {stored['target']}, and this is {here['target']}"]
    reasons = []
    if stored["threads"] != here["threads"]:
        reasons.append(f"built for {counted(stored['threads'], 'thread')}, and this uses {here['threads']}")
    if stored["implementation"] != here["implementation"]:
        reasons.append(
            f"built from the implementation {stored['implementation']}, not {here['implementation']}"
        )
    elif stored["code"] != here["code"]:
        reasons.append(f"the code of the implementation {stored['implementation']} has changed")
    if stored["backend_code"] != here["backend_code"]:
        reasons.append(f"the code of the {stored['backend']} backend has changed")
    # A config repeats those of the backend's knobs that are off their default.
    for group in ("compiler", "config" if stored["config"] != here["config"] else "knobs"):
        then, now = stored[group], here[group]
        reasons += [
            f"{name} was {_text(then.get(name))} and is {_text(now.get(name))} here"
            for name in sorted(then.keys() | now.keys())
            if then.get(name) != now.get(name)
        ]
    return list(dict.fromkeys(reasons))


def _text(value: Any) -> str:
    return "unset" if value is None else value if isinstance(value, str) else json.dumps(value)
