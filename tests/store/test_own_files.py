"""Tests the rule for what farm may replace or delete, and each command that writes where the user says."""

import contextlib
import os
import stat
from collections import Counter
from xml.etree import ElementTree

import pytest

import farm
from farm.commands.ci_files import clear_output_folders
from farm.core.manifest import Manifest
from farm.core.settings import Settings
from farm.store.location import open_location
from farm.store.runs.writing import RunWriter
from tests.simulated_nights import Machine, gemms

CI_FILES = ("junit.xml", "summary.md", "report.html")


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def capture(size=8):
    return farm.Capture(commands=Counter({f"gemm -m {size} -n 8 -k 8": 1}))


@pytest.fixture(scope="module")
def night_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("night")
    Machine(folder, gemms(2)).night(outputs=True, output=folder / "out")
    return contents(folder / "out")


@pytest.fixture
def output(tmp_path, night_files):
    """A folder that holds the files of an earlier night."""
    (folder := tmp_path / "out").mkdir()
    for name, data in night_files.items():
        (folder / name).write_bytes(data)
    return folder


def test_the_files_of_an_earlier_night_are_cleared(output):
    assert ElementTree.parse(output / "junit.xml").getroot().tag == "testsuites"
    (output / "notes.txt").write_text("mine")
    clear_output_folders(output, Settings())
    assert contents(output) == {"notes.txt": b"mine"}


@pytest.mark.parametrize("command", [farm.ab, farm.nightly])
@pytest.mark.parametrize("name", CI_FILES)
@pytest.mark.parametrize(
    "change",
    [lambda data: b"mine", lambda data: data + b"mine\n", lambda data: data.replace(b"\n", b"\n ", 1)],
    ids=["made", "appended", "edited"],
)
def test_a_file_that_the_user_made_or_edited_stops_the_command(output, command, name, change):
    (output / name).write_bytes(change((output / name).read_bytes()))
    before = contents(output)
    with pytest.raises(farm.FarmError, match=f"{name} .* move it away"):
        command("absent.txt", output=output)
    assert contents(output) == before


def test_a_file_from_before_there_were_seals_is_kept_under_another_name(output):
    for number in (1, 2):
        (output / "summary.md").write_text(f"### farm nightly passed: {number} same\n")
        clear_output_folders(output, Settings())
    assert contents(output) == {
        f"summary.md.kept-{number}": f"### farm nightly passed: {number} same\n".encode() for number in (1, 2)
    }


def test_a_file_that_appears_during_a_night_is_kept(tmp_path):
    (tmp_path / "summary.md").write_text("mine")
    Machine(tmp_path, gemms(2)).night(outputs=True, output=tmp_path)
    assert (tmp_path / "summary.md.kept-1").read_text() == "mine"
    assert (tmp_path / "summary.md").read_text().startswith("### farm nightly")


def test_the_folder_of_another_run_is_no_output_folder(tmp_path):
    run = Machine(tmp_path, gemms(2)).night(outputs=True).run
    with pytest.raises(farm.FarmError, match="is the folder of a run"):
        clear_output_folders(run.location, Settings())
    assert set(CI_FILES) <= set(os.listdir(run.location))


def test_a_link_in_the_output_folder_stays_a_link(output, tmp_path):
    (output / "report.html").rename(published := tmp_path / "published.html")
    (output / "report.html").symlink_to(published)
    clear_output_folders(output, Settings())
    assert (output / "report.html").is_symlink() and not published.exists()


def test_a_report_replaces_only_a_report_that_nobody_edited(tmp_path):
    run, file = Machine(tmp_path, gemms(2)).night().run, tmp_path / "report.html"
    farm.write_report(run, file)
    farm.write_report(run, file)
    file.write_bytes(edited := file.read_bytes().replace(b"<body", b"<!-- mine --><body", 1))
    with pytest.raises(farm.FarmError, match="was edited"):
        farm.write_report(run, file)
    assert file.read_bytes() == edited and not list(tmp_path.glob("*.kept-*"))


def test_a_capture_replaces_only_a_capture_that_nobody_edited(tmp_path):
    (file := tmp_path / "list.txt").touch()
    capture(8).write(file)
    capture(16).write(file)
    assert "-m 16" in file.read_text() and os.listdir(tmp_path) == ["list.txt"]
    file.write_text(edited := file.read_text().replace("-m 16", "-m 32"))
    with pytest.raises(farm.FarmError, match="was edited"):
        capture().write(file)
    assert file.read_text() == edited


@pytest.mark.parametrize("text", ["print('my model')\n", " " * 5000 + "mine"], ids=["code", "blank start"])
@pytest.mark.parametrize("name", ["model.py", "link.txt"])
def test_a_capture_does_not_replace_another_file(tmp_path, text, name):
    (tmp_path / "model.py").write_text(text)
    (tmp_path / "link.txt").symlink_to("model.py")
    with pytest.raises(farm.FarmError, match="is not a captured list"):
        capture().write(tmp_path / name)
    assert (tmp_path / "model.py").read_text() == text


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        capture().write(pipe)
        assert b"gemm -m 8" in reader.read()
    assert stat.S_ISFIFO(pipe.stat().st_mode)


def begin_and_discard(folder):
    with contextlib.closing(RunWriter(open_location(folder), resume=False)) as writer:
        writer.begin(
            Manifest(settings=Settings(), environments={}, inputs=[], state="running", planned=0, rejected=[])
        )
        writer.discard_if_empty()


def test_a_run_that_cannot_start_removes_only_what_it_made(tmp_path):
    (tmp_path / "mine/.git").mkdir(parents=True)
    for name in (".env", ".git/HEAD", ".notes.partial"):
        (tmp_path / "mine" / name).write_text("mine")
    (tmp_path / "empty").mkdir()
    (tmp_path / "link").symlink_to("empty")
    before = contents(tmp_path)
    for name in ("mine", "empty", "link", "new"):
        begin_and_discard(tmp_path / name)
    assert contents(tmp_path) == before and sorted(os.listdir(tmp_path)) == ["empty", "link", "mine"]


def test_a_file_that_is_named_like_a_claim_stays(tmp_path):
    (tmp_path / "writer-notes.json").write_text("{}")
    with pytest.raises(farm.FarmError, match="is not a run"):
        begin_and_discard(tmp_path)
    assert os.listdir(tmp_path) == ["writer-notes.json"]
