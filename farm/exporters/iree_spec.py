"""This exporter writes a tuning spec for stock `iree-compile`. It needs torch and IREE."""

from farm.core.errors import FarmError, log
from farm.core.formatting import counted, short_command
from farm.exporters._base import Export, Exporter, Sources
from farm.kernels.backends import backend_named
from farm.kernels.plugins import plugins_loaded
from farm.store.own_files import IREE_SPEC


def _encode(sources: Sources) -> Export:
    """Returns the spec, and logs each winner that a spec cannot hold."""
    entries = sources.entries
    if len(targets := sorted({entry.target for entry in entries})) > 1:
        raise FarmError(f"a spec is for one target; choose from {', '.join(targets)} with --target")
    if not (winners := [entry for entry in entries if entry.beats_default]):
        raise FarmError("nothing to export: no candidate beat its default")
    if (backend := backend_named("iree")).version() is None:
        raise FarmError(backend.install_hint)
    from farm.exporters._iree_rules import build_spec

    with plugins_loaded(sources.plugins):
        spec = build_spec(winners)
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


EXPORTERS = [Exporter("iree-spec", _encode, (".mlir",), file_kind=IREE_SPEC)]
