"""Gathers what a report says, renders the templates, and embeds the styles, scripts and data."""

import base64
import functools
import gzip
import hashlib
import json
from dataclasses import asdict
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from farm.analysis.compared_case import HOW_TO_CONFIRM
from farm.analysis.failure_causes import causes_of
from farm.analysis.fast_p import JUDGE, fast_p, ran_no_solution
from farm.analysis.results import backend_order, has_other_timer
from farm.analysis.side_by_side import side_by_side
from farm.analysis.time_breakdown import time_breakdown
from farm.analysis.what_ran import what_ran
from farm.core import formatting
from farm.core.candidate import knob_words
from farm.core.manifest import coverage_lines
from farm.core.masking import shell_command
from farm.core.settings import flag
from farm.core.status import UNSUPPORTED
from farm.core.trials import CANDIDATE
from farm.core.version import __version__
from farm.report import verdict_text
from farm.report.backends import backends_panels
from farm.report.changes import with_changes
from farm.report.history import packed_history
from farm.report.model_text import model_lines
from farm.report.payload import payload
from farm.report.processes import with_processes
from farm.report.results_table import results_table, with_names
from farm.report.roofline import rooflines, with_roofs
from farm.report.sweeps import SweepsSection
from farm.report.timing_warnings import with_timing_warnings
from farm.report.tuning import TuningSection
from farm.store.runs.reading import StoredRun

_SCRIPTS = (
    *("elements", "numbers", "data", "charts", "standing", "search", "samples"),
    *("overview", "comparisons", "sweeps", "trials", "history", "detail", "table", "start"),
)


def contents(
    run: StoredRun, base: StoredRun | None, min_effect: float
) -> tuple[dict[str, Any], dict[str, Any], dict[str, bytes]]:
    """Returns what the templates show, what the scripts read, and the scripts' packed arrays."""
    manifest, stored = run.manifest, run.rows()
    if run.is_paired:  # The base side appears only in the verdicts.
        stored = stored.filter(stored["stage"].is_null())
    ceilings = manifest.ceilings
    tuning = TuningSection(stored, manifest) if run.is_tuning else None
    results = results_table(tuning.rows if tuning else stored)
    table, changes = with_changes(run, base, results.table, min_effect)
    table = with_names(with_roofs(table, ceilings))
    table, timing = with_timing_warnings(results, table)
    if changes:
        results, table = with_processes(run, base, results, table)
    history, nights = packed_history(run, table)
    if tuning:
        table = tuning.with_gains(table)
    untuned = table[table["role"] != CANDIDATE] if tuning else table
    backends = backend_order(manifest.settings.backend, set(table["backend"]))
    table = table.assign(has_other_timer=has_other_timer(table, backends))
    compares = not (tuning or manifest.plan == JUDGE)
    sweeps = SweepsSection(table if compares else table.iloc[:0], backends)

    shown: dict[str, Any] = {
        "run": run,
        "models": list(map(model_lines, manifest.model or ())),
        "state": run.state,
        "jobs_done": len(stored["job"].unique()),
        "cases": table["key"].nunique(),
        "failed_cases": table.loc[table["failed"], "key"].nunique(),
        "results": len(table),
        "guessed_cases": table.loc[table["guessed"].notna(), "key"].nunique(),
        "what_ran": tuning.what_ran if tuning else what_ran(table),
        "names_implementations": table["implementation"].nunique() > 1,
        "coverage": coverage_lines(manifest),
        "has_gpu": not table["target"].fillna("cpu").str.startswith("cpu").all(),
        "labels": table["label"].tolist(),
        "addresses": table["address"].tolist(),
        "statuses": table["status"].value_counts().to_dict(),
        "kinds": table["kind"].unique().tolist(),
        "backends": table["backend"].unique().tolist(),
        "failures": causes_of(table[table["failed"]], manifest),
        "unsupported": causes_of(table[table["status"] == UNSUPPORTED], manifest),
        "min_effect": min_effect,
        "changes": changes,
        "time_name": "time" if changes else "median",
        "timing": timing,
        "ran_no_solution": ran_no_solution(run),
        "history": history,
        "scores": fast_p(table, run),
        "sweeps": sweeps,
        "sides": backends_panels(side_by_side(table, backends), min_effect, sweeps.found.covered)
        if compares
        else [],
        "other_timers": int(table["has_other_timer"].sum()),
        "time_breakdown": time_breakdown(untuned),
        "gains": tuning.gains(table) if tuning else [],
        "failed_candidates": tuning.failed_candidates if tuning else None,
        "rooflines": rooflines(table, ceilings),
    }
    data, samples = payload(results, table, manifest)
    data |= {
        "changes": changes and changes.for_scripts(run),
        "history": history,
        "backend_pairs": [
            {"first": panel.summary.kernels[0], "pairs": [item for item in panel.pairs.items() if item[1]]}
            for panel in shown["sides"]
        ],
        "by_op": [
            [(total.op, total.by_direction) for total in breakdown.by_op]
            for breakdown in shown["time_breakdown"]
        ],
        "rooflines": [asdict(roofline) | {"furthest": None} for roofline in shown["rooflines"]],
        "sweeps": sweeps.charts() + [chart for gains in shown["gains"] for chart in gains.sweep_charts()],
        "winners": [gains.winners for gains in shown["gains"]],
        "searches": tuning.searches() if tuning else [],
    }
    return shown, data, {"samples": samples, "history": nights}


def page(run: StoredRun, base: StoredRun | None, min_effect: float) -> bytes:
    """Returns the contents of report.html, which needs no other file."""
    shown, data, arrays = contents(run, base, min_effect)
    own = resources.files(__package__)
    parts = [(own / "scripts" / f"{name}.js").read_text("utf-8") for name in _SCRIPTS]
    script = "\n".join(['"use strict";', *parts])
    library_digest, library = _library()
    embedded = arrays | {"data": json.dumps(data, separators=(",", ":"), allow_nan=False).encode()}
    template = _templates().get_template("page.html")
    html = template.render(
        **shown,
        version=__version__,
        wide_interval=verdict_text.WIDE,
        style=Markup((own / "templates" / "style.css").read_text("utf-8")),
        script=Markup(script),
        allowed_scripts=Markup(f"{_digest(script.encode())} {library_digest}"),
        packed={name: _pack(content) for name, content in embedded.items()} | {"library": library},
    )
    return html.encode(errors="backslashreplace")  # A file's name can hold bytes that are not UTF-8.


@functools.cache
def _library() -> tuple[str, Markup]:
    """Returns Plotly's digest, and its packed source."""
    source = (resources.files("plotly") / "package_data" / "plotly.min.js").read_bytes()
    return _digest(source), _pack(source)


def _pack(data: bytes) -> Markup:
    return Markup(base64.b64encode(gzip.compress(data, 5, mtime=0)).decode())


def _digest(script: bytes) -> str:
    """Returns a script's digest for the content security policy, which lets no other script run and nothing be
    fetched.
    """
    return f"'sha256-{base64.b64encode(hashlib.sha256(script).digest()).decode()}'"


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals["how_to_confirm"] = HOW_TO_CONFIRM
    templates.filters |= {
        "duration": lambda time: (
            formatting.duration(time).replace("us", "µs").replace(" ", "\N{NO-BREAK SPACE}")
        ),
        "times": lambda ratio: formatting.speed_up(ratio).replace("x", "\N{MULTIPLICATION SIGN}"),
        "digits": formatting.three_digits,
        "counted": formatting.counted,
        "short": formatting.short_command,
        "flag": flag,
        "tally": verdict_text.tally,
        "number": "{:,}".format,
        "percent": _percent,
        "change": lambda ratio: ("\N{MINUS SIGN}" if ratio < 1 else "+") + _percent(abs(ratio - 1)),
        "quoted": lambda word: shell_command([str(word)]),
        "knobs": lambda config: " ".join(knob_words(config)),
    }
    return templates


def _percent(fraction: float) -> str:
    return f"{fraction:.1%}" if abs(fraction) < 0.0995 or 0.995 <= fraction < 1 else f"{fraction:,.0%}"
