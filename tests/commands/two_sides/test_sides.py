import sys
import venv

import pytest

import farm
from farm.commands.two_sides.sides import parse_side
from farm.core.settings import Settings


def test_a_sides_words_go_on_top_of_the_shared_settings():
    shared = Settings(plugin=("both.py",), knob=("a=1", "b=2"))
    words = ["plugin=own.py", "knob=b=3", "tuning-db=t.json", "env.FLAGS=-x=1 -y", "env.EMPTY=", "rev=main"]
    side = parse_side("new", words, shared)
    assert (side.settings.plugin, side.settings.knob) == (("both.py", "own.py"), ("a=1", "b=3"))
    assert (side.settings.tuning_db, side.revision) == ("t.json", "main")
    assert side.variables == (("EMPTY", ""), ("FLAGS", "-x=1 -y"))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"new": ["kernel.py"]}, "--new takes KEY=VALUE"),
        ({"base": ["plugn=a.py"]}, "--base has no key.*plugin"),
        ({"new": ["backend=eager", "backend=iree"]}, "gives backend twice"),
        ({"new": {"implementation": "all"}}, "one implementation"),
        ({"new": {"implementation": "nothing"}}, "the new side: .*nothing"),
        ({"base": {"plugin": "absent.py"}}, "absent.py"),
        ({"new": {"python": "absent"}}, "neither a program nor"),
        ({"new": {"python": "false"}}, "does not run Python"),
        ({"new": {"rev": "main"}}, "git"),
        ({"build": "make"}, "no side has a rev"),
        ({"new": {"rev": "a\0b"}}, "NUL"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(settings, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "list.txt").write_text("gemm -m 8 -n 8 -k 8\n")
    with pytest.raises(farm.FarmError, match=cause):
        farm.ab("list.txt", **settings)
    assert not (tmp_path / "results").exists()


def test_an_environment_without_torch_is_named_at_once(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    with pytest.raises(farm.FarmError, match="has no torch"):
        parse_side("new", [f"python={tmp_path / 'bare'}"], Settings()).code()
    assert parse_side("new", [f"python={sys.executable}"], Settings()).code().launch.python == sys.executable
