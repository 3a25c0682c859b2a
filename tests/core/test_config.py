import pytest

from farm.core.config import MAX_CONFIG_BYTES, resolve
from farm.core.errors import FarmError
from farm.core.settings import Settings
from tests.command_line import ROOT


@pytest.fixture
def read(tmp_path):
    def settings_from(text, **flags):
        (tmp_path / "farm.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return resolve(tmp_path / "farm.toml", flags)

    return settings_from


def test_flags_beat_the_file_which_beats_a_commands_defaults(tmp_path):
    (tmp_path / "farm.toml").write_text("repeats = 2\nthreads = 2\n")
    settings = resolve(tmp_path / "farm.toml", {"threads": 3, "repeats": None}, repeats=9, seed=9)
    assert (settings.threads, settings.repeats, settings.seed) == (3, 2, 9)


@pytest.mark.parametrize(
    "text",
    [
        "max_batch = 4\nbackend = ['iree']\ntimeout = 5.0\n",
        '\ufeffmax-batch = 4\r\nbackend = "iree"\r\ntimeout = 5 # seconds',
    ],
)
def test_spelling_does_not_matter(read, text):
    assert read(text) == Settings(max_batch=4, backend=("iree",), first_call_timeout=30, timeout=5.0)


def test_files_are_found_beside_the_config(read, tmp_path):
    assert read("plugin = 'mine.py'").plugin == (str(tmp_path / "mine.py"),)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("timeuot = 5", "unknown setting timeuot.*did you mean timeout"),
        ("[run]\ntimeout = 5", r"unknown section \[run\]"),
        ("timeout = '5'", "timeout must be a number"),
        ("timeout = nan", "timeout must be at most"),
        ("repeats = true", "repeats must be a whole number"),
        ("max_batch = 1\nmax-batch = 2", "set twice"),
        ("min_samples = 500", "above --max-samples"),
        ("timeout: 5", "not valid TOML.*line 1"),
        ("timeout = 5".encode("utf-16"), "save it as UTF-8"),
        pytest.param("#" * (MAX_CONFIG_BYTES + 1), "at most 1 MiB", id="too large"),
    ],
)
def test_a_mistake_is_named(read, text, cause):
    with pytest.raises(FarmError, match=cause):
        read(text)


def test_a_mistyped_keyword_of_the_api_is_named():
    with pytest.raises(FarmError, match="did you mean max_batch"):
        resolve(None, {"maxbatch": None})


@pytest.mark.parametrize("preset", sorted(ROOT.glob("configs/*.toml")), ids=lambda path: path.name)
def test_presets_are_valid_and_change_something(preset):
    assert resolve(preset, {}) != Settings()
