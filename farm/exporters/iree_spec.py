"""This exporter writes a tuning spec for stock `iree-compile`. It needs torch and IREE."""

import re

from farm.core.errors import FarmError, log
from farm.core.formatting import counted, short_command
from farm.exporters._base import Export, Exporter, Sources, of_present_code
from farm.kernels.backends import backend_named
from farm.kernels.plugins import plugins_loaded
from farm.store.location import Location
from farm.store.own_files import IREE_SPEC

_MOST_BYTES = 256 << 20
# A rule's comment ends with its gain, if it has one. The op that the rule matches follows, and then its tiles.
_RULE = re.compile(
    r"(?:, (?P<gain>[0-9.]+)x\n)? *transform.named_sequence @match_.*?%root \{\n(?P<op>.*?)%info = (?P<tiles>.*?)> -> ",
    re.DOTALL,
)


def _encode(sources: Sources) -> Export:
    """Returns the spec, and logs each winner that a spec cannot hold."""
    entries = sources.entries
    if len(targets := sorted({entry.target for entry in entries})) > 1:
        raise FarmError(f"a spec is for one target; choose from {', '.join(targets)} with --target")
    if not (winners := [entry for entry in entries if entry.beats_default]):
        raise FarmError("nothing to export: no candidate beat its default")
    if (version := (backend := backend_named("iree")).version()) is None:
        raise FarmError(backend.install_hint)
    from farm.exporters._iree_rules import build_spec

    with plugins_loaded(sources.plugins) as plugins:
        spec = build_spec(of_present_code(winners, plugins, iree=version))
    for winner, reason in spec.left_out:
        log.warning("not in the spec: %s: %s", short_command(winner.command), reason)
    if not spec.expressed:
        raise FarmError(
            f"a spec can express none of the {counted(len(winners), 'winner')}; "
            "to search tiles alone, tune with --backend iree --knob iree.data_tiling=false, "
            "and for convolutions --knob iree.rewrite=none"
        )
    log.info("%d of %s verified with iree-compile", len(spec.expressed), counted(len(winners), "winner"))
    return Export(spec.text.encode(), spec.expressed)


def _describe_loss(file: Location, sources: Sources, exported: Export) -> str | None:
    assert isinstance(exported.content, bytes)
    before, after = (
        {rule["op"]: rule for rule in _RULE.finditer(text.decode(errors="replace"))}
        for text in (file.start(_MOST_BYTES), exported.content)
    )
    lost = sum(
        not (new := after.get(op))
        or (old["tiles"] != new["tiles"] and float(old["gain"] or 0) > float(new["gain"] or 0))
        for op, old in before.items()
    )
    advice = "name their runs or their database as sources too"
    return f"it has {counted(lost, 'rule')} for other ops or with a higher gain; {advice}" if lost else None


EXPORTERS = [Exporter("iree-spec", _encode, (".mlir",), loses=_describe_loss, file_kind=IREE_SPEC)]
