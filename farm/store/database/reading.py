"""Opens a database, and finds the entry that suits a device."""

import contextlib
import functools
import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from farm.core.environment import Environment, Place, nearest_place
from farm.core.errors import FarmError
from farm.core.formatting import counted
from farm.core.ranges import Range
from farm.core.settings import flag
from farm.store.database.entry import Entry
from farm.store.database.formats import ENCODERS, decode
from farm.store.database.versions import difference, versions_in
from registry import ParseError, RegistryError, Signature
from registry.catalog import op_named
from registry.identity import canonical, problem_of
from registry.implementations import implementations, implementations_for

MAX_DATABASE_BYTES = 256 << 20


@dataclass(frozen=True, eq=False)
class Database:
    file: str
    entries: tuple[Entry, ...]

    @functools.cached_property
    def by_key(self) -> Mapping[str, Sequence[Entry]]:
        grouped = defaultdict(list)
        for entry in self.entries:
            grouped[entry.key].append(entry)
        return dict(grouped)

    @functools.cached_property
    def digest(self) -> str:
        """The same in every format."""
        ordered = sorted(self.entries, key=lambda entry: (entry.place, entry.key))
        return hashlib.sha256(ENCODERS["json"](ordered)).hexdigest()[:12]

    @functools.cached_property
    def _by_problem(self) -> Mapping[Signature, Sequence[Entry]]:
        grouped = defaultdict(list)
        for entry in self.entries:
            with contextlib.suppress(ParseError, RegistryError):  # an op of a plugin that is not loaded
                if op_named(entry.op).canonical:
                    grouped[problem_of(entry.case())].append(entry)
        return grouped

    def entries_for(self, case: Signature) -> dict[Place, Entry]:
        """By place: the case's own entry, or else the best entry of a case that does the same work."""
        shared = self._by_problem.get(found.problem, ()) if (found := canonical(case)) else ()
        ranked = sorted(shared, key=lambda entry: (entry.gain_low or 0, entry.key))
        return {entry.place: entry for entry in (*ranked, *self.by_key.get(case.key, ()))}

    @functools.cached_property
    def _ranges(self) -> Mapping[str, Sequence[tuple[Range, Entry]]]:
        """By op."""
        grouped: defaultdict[str, list[tuple[Range, Entry]]] = defaultdict(list)
        for entry in (each for each in self.entries if each.ranges and each.beats_default):
            with contextlib.suppress(ParseError, RegistryError):
                entry.case()  # a problem that has changed has the same commands, but other keys
                grouped[entry.op] += [(each, entry) for each in entry.ranges or ()]
        return grouped

    def ranges_for(self, case: Signature) -> dict[Place, Entry]:
        """By place, the entry of another size whose winner serves the case."""
        found = [each for each in self._ranges.get(case.op, ()) if each[0].holds(case.command())]
        return {entry.place: entry for _, entry in sorted(found, key=lambda each: each[0].gain_low)}

    def keeps_default(self, case: Signature, here: Place) -> bool:
        """Whether the case was tuned there and nothing won. No range serves it then."""
        entries = self.entries_for(case)
        return (place := nearest_place(entries, here)) is not None and not entries[place].beats_default

    def entry_for(self, key: str, here: Place) -> Entry | None:
        by_place = {entry.place: entry for entry in self.by_key.get(key, ())}
        return by_place[place] if (place := nearest_place(by_place, here)) else None

    def winners(self, keys: Iterable[str], environment: Environment) -> list[Entry]:
        """The entries that replace a default there."""
        entries = (self.entry_for(key, environment.place) for key in keys)
        return [entry for entry in entries if entry and entry.beats_default]

    def refusal(self, keys: Iterable[str], environment: Environment) -> str | None:
        """Why the winners of these cases cannot run there."""
        unloaded = {
            f"{entry.op}/{entry.winner.implementation}"
            for entry in self.winners(keys, environment)
            if not is_registered(entry)
        }
        if not unloaded:
            return None
        return (
            f"{self.file} has winners that no loaded plugin registers ({', '.join(sorted(unloaded))}); "
            "pass the --plugin that they were tuned with"
        )

    def caveats(
        self, keys: Iterable[str], environment: Environment, settings: Mapping[str, Any] | None = None
    ) -> list[str]:
        """Why the winners of these cases might not be the fastest there."""
        target, device, threads = environment.place
        if target not in (targets := sorted({entry.target for entry in self.entries})):
            return [f"{self.file} has no entry for {target}, only for {', '.join(targets) or 'nothing'}"]
        causes: Counter[str] = Counter()
        for entry in self.winners(keys, environment):
            if entry.device != device:
                causes[f"tuned on {entry.device}, and this is {device}"] += 1
            if entry.threads != threads and target.startswith("cpu"):
                causes[f"tuned with {counted(entry.threads, 'thread')}, and this uses {threads}"] += 1
            for name, value in (settings or {}).items():
                if entry.setting(name) != value:
                    causes[f"tuned with {flag(name)} {entry.setting(name)}, and this has {value}"] += 1
            if change := difference(entry.versions, versions_in(environment, entry.winner.backend)):
                causes[f"stale, tuned with {change}"] += 1
        return [f"{self.file}, {counted(number, 'winner')}: {cause}" for cause, number in causes.items()]


def is_registered(entry: Entry) -> bool:
    with contextlib.suppress(ParseError, RegistryError):
        if any(each.name == entry.implementation for each in implementations(entry.op)):
            return True
        return any(each.name == entry.implementation for each in implementations_for(entry.case()))
    return False


def read_database(file: str | os.PathLike[str]) -> Database:
    file = os.fspath(file)
    try:
        with open(os.path.expanduser(file), "rb") as stream:
            too_large = os.fstat(stream.fileno()).st_size > MAX_DATABASE_BYTES
            data = b"" if too_large else stream.read(MAX_DATABASE_BYTES + 1)
    except IsADirectoryError:
        raise FarmError(f"{file} is a folder; `farm export RUN -o FILE` makes a database of a run") from None
    except OSError as error:
        raise FarmError(f"cannot read the tuning database {file}: {error.strerror}") from None
    if too_large or len(data) > MAX_DATABASE_BYTES:
        raise FarmError(f"{file}: a tuning database may hold at most {MAX_DATABASE_BYTES >> 20} MiB")
    return decoded_database(data, file)


@functools.lru_cache(maxsize=2)
def decoded_database(data: bytes, file: str) -> Database:
    return Database(file, tuple(decode(data, file)))
