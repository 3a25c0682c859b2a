import shlex
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

import farm
from farm.report.markdown import MOST_CHARACTERS
from farm.store.own_files import JUNIT_FILE, sealed
from tests.simulated_nights import Machine, gemms

HOSTILE = "<b>bold</b> ]]> & `tick` | pipe \\| [link](http://a.example) @someone \x1b[31m \x00 \ufffe é\\"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    machine = Machine(tmp_path_factory.mktemp("night"), gemms(6), noise=0.003)
    machine.night()
    machine.factors, machine.message = {0: 1.5, 1: "error", 2: "error", 3: 0.5}, f"{HOSTILE}\nsecond line"
    machine.lines.append("MIOpenDriver gemm -m <i>`x`</i>")
    machine.software["torch"] = "<i>2|1</i>"
    machine.night(
        outputs=True, name="*red* `night`", known_failures=machine.lines[2], output=machine.folder / "ci"
    )
    return machine.folder / "ci"


def test_junit_has_a_test_for_each_case_and_rejected_line(folder):
    (suite,) = ElementTree.parse(folder / "junit.xml").getroot()
    assert [suite.get(name) for name in ("tests", "failures", "skipped")] == ["7", "3", "1"]
    regressed, broken, rejected = suite.findall("testcase/failure")
    assert regressed.get("message").startswith(("regressed: 1.5", "regressed: 1.49"))
    assert "<b>bold</b> ]]> & `tick`" in broken.get("message")
    assert "\\x1b[31m \\x00 \\ufffe é\\\nsecond line" in broken.text
    assert shlex.split(broken.text.splitlines()[-1])[1] == "MIOpenDriver gemm -m 2 -n 8 -k 8"
    assert "<i>" in rejected.text


def test_markdown_keeps_text_as_text(folder):
    text = (folder / "summary.md").read_text()
    assert text.startswith("### farm nightly failed: 1 regressed, 2 broken, 1 improved, 2 same")
    html = MarkdownIt().enable("table").render(text)
    assert "&lt;b&gt;bold&lt;/b&gt; ]]&gt; &amp; `tick` | pipe" in html
    assert "<code>&lt;i&gt;2|1&lt;/i&gt;</code>" in html and "<code>*red* `night`</code>" in html
    assert not any(markup in html for markup in ("<b>", "<i>", "<em>", "<a ", "\x1b"))


def test_the_run_keeps_the_same_files(folder):
    run = folder.parent / "results" / "*red* `night`"
    assert all(file.read_bytes() == (run / file.name).read_bytes() for file in folder.iterdir())
    assert len(list(folder.iterdir())) == 3


def test_a_night_that_cannot_run_leaves_no_stale_files(tmp_path):
    last_night = b'<?xml version="1.0"?><testsuite name="farm nightly"/>'
    (tmp_path / "junit.xml").write_bytes(sealed(JUNIT_FILE, last_night))
    with pytest.raises(farm.FarmError, match="cannot read"):
        farm.nightly(tmp_path / "absent.txt", output=tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_summary_of_a_disaster_fits_a_comment(tmp_path):
    machine = Machine(tmp_path, gemms(300))
    machine.factors, machine.message = dict.fromkeys(range(300), "mismatch"), "long " * 1000
    machine.night(outputs=True, output=tmp_path)
    text = (tmp_path / "summary.md").read_text()
    assert len(text) < MOST_CHARACTERS and "And 280 more" in text
