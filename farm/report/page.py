"""Renders the templates, and embeds the styles, the scripts, the chart library and the data."""

import base64
import gzip
import hashlib
import json
import shlex
from importlib import resources

import jinja2
from markupsafe import Markup

from farm import wording
from farm.knobs import knob_word
from farm.report.contents import contents
from farm.report.payload import encoded
from farm.store.reading import StoredRun
from farm.version import __version__

_SCRIPTS = (
    "elements",
    "numbers",
    "data",
    "charts",
    "overview",
    "comparisons",
    "history",
    "detail",
    "table",
    "start",
)


def page(run: StoredRun, base: StoredRun | None, min_effect: float) -> bytes:
    shown, data, arrays = contents(run, base, min_effect)
    own = resources.files(__package__)
    parts = [(own / "scripts" / f"{name}.js").read_text("utf-8") for name in _SCRIPTS]
    script = "\n".join(['"use strict";', *parts])
    library = (resources.files("plotly") / "package_data" / "plotly.min.js").read_bytes()
    html = (
        _templates()
        .get_template("page.html")
        .render(
            **shown,
            version=__version__,
            style=Markup((own / "templates" / "style.css").read_text("utf-8")),
            script=Markup(script),
            allowed_scripts=Markup(f"{_digest(script.encode())} {_digest(library)}"),
            packed={
                name: _packed(each)
                for name, each in (arrays | {"data": encoded(data), "library": library}).items()
            },
        )
    )
    return html.encode(errors="backslashreplace")  # a file's name can hold bytes that are not UTF-8


def _packed(data: bytes) -> Markup:
    return Markup(base64.b64encode(gzip.compress(data, 5, mtime=0)).decode())


def _digest(script: bytes) -> str:
    """For the content security policy, which lets no other script run and nothing be fetched."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script).digest()).decode()}'"


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "duration": lambda time: (
            wording.duration(time).replace("us", "µs").replace(" ", "\N{NO-BREAK SPACE}")
        ),
        "digits": wording.three_digits,
        "counted": wording.counted,
        "short": wording.short_command,
        "number": "{:,}".format,
        "percent": _percent,
        "change": lambda ratio: ("\N{MINUS SIGN}" if ratio < 1 else "+") + _percent(abs(ratio - 1)),
        "quoted": lambda word: shlex.quote(str(word)),
        "knobs": lambda config: " ".join(knob_word(*knob) for knob in json.loads(config or "{}").items()),
    }
    return templates


def _percent(fraction: float) -> str:
    return f"{fraction:.1%}" if abs(fraction) < 0.0995 or 0.995 <= fraction < 1 else f"{fraction:,.0%}"
