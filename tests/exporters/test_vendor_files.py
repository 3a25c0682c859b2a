"""TunableOp's and MIOpen's files: what farm reads, merges and writes."""

import json
import random
from dataclasses import replace

import pytest

import farm as api
from farm.core.errors import FarmError
from farm.store.database.entry import Fault
from farm.store.vendors import miopen, tunableop
from tests.command_line import ROOT
from tests.databases import entry, write_database

BUILD = "Validator,HIPBLASLT_VERSION,1000-b4e5\nValidator,PT_VERSION,2.13.0\n"
FIND, PERF = (f"gfx942130.HIP.3_5_0_a1b2.{kind}.txt" for kind in ("ufdb", "udb"))
SAMPLES = ROOT / "tests/fixtures/vendor-files"


def line(size, solution, milliseconds=0.01):
    return f"GemmTunableOp_float_NN,nn_{size}_8_8_ld_{size}_8_{size},{solution},{milliseconds}\n"


def product(size, solution, build=BUILD, alpha=1, **changes):
    files = {tunableop.FILE_NAME: build + line(size, solution)}
    command = f"gemm -m 8 -n {size} -k 8 -A {alpha}"
    return entry(command, {"kernel": "tunableop"}, target="rocm:gfx942", solution=files, **changes)


def convolution(channels, files, layout="given"):
    config = {"kernel": "search", "layout": layout}
    return entry(f"conv -c {channels} -F 1", config, target="rocm:gfx942", solution=files)


@pytest.fixture
def export(tmp_path):
    def run(form, *entries, also=(), suffix="json"):
        sources = [write_database(tmp_path / f"tuning.{suffix}", *entries)] if entries else []
        api.export([*also, *sources], tmp_path / "out", format=form)
        return tmp_path / "out"

    return run


@pytest.mark.parametrize("suffix", ["json", "csv", "parquet"])
def test_only_tunableops_own_winners_are_written(export, suffix, caplog):
    others = entry("gemm -m 1 -n 1 -k 1", {"kernel": "hipblaslt"}, target="rocm:gfx942")
    file = export(
        "tunableop", product(16, "Gemm_Rocblas_-7"), product(24, "Gemm_Hipblaslt_3"), others, suffix=suffix
    )
    assert file.read_text() == BUILD + line(16, "Gemm_Rocblas_-7") + line(24, "Gemm_Hipblaslt_3")
    assert "1 winner left out: not TunableOp's" in caplog.text


@pytest.mark.parametrize("tie", [False, True])
def test_a_line_is_left_out_if_it_would_serve_a_case_that_it_did_not_win(export, caplog, tie):
    other = product(16, "Gemm_B", alpha=2)
    shared = product(24, "Gemm_C"), product(24, "Gemm_C", alpha=2)
    file = export("tunableop", product(16, "Gemm_A"), other.without_winner() if tie else other, *shared)
    assert file.read_text() == BUILD + line(24, "Gemm_C") and "would also run it" in caplog.text


def found_wrong(winner):
    """Returns the entry that a later run leaves, in which the winner's solution was wrong."""
    solution = json.dumps(winner.solution)
    fault = Fault(winner.op, winner.key, str(winner.winner), "wrong", "2027-01-01T00:00:00Z", None, solution)
    return replace(winner.without_winner(), faults=(fault,))


def test_a_line_that_was_found_wrong_leaves_tunableops_file(export):
    export("tunableop", winner := product(16, "Gemm_A"), product(24, "Gemm_B"))
    assert export("tunableop", found_wrong(winner)).read_text() == BUILD + line(24, "Gemm_B")


def test_a_line_that_was_found_wrong_leaves_miopens_folder(export):
    export("miopen", winner := convolution(4, {FIND: "a=S:1\n"}))
    assert (export("miopen", found_wrong(winner)) / FIND).read_text() == ""


def test_a_winner_with_two_checked_calls_is_not_handed_to_other_software(export):
    early, versions = product(16, "Gemm_A", versions={"farm": "0.1.0"}), {"farm": "0.1.0"}
    file = export("tunableop", early, product(24, "Gemm_B", versions=versions, checked_calls=300))
    assert file.read_text() == BUILD + line(24, "Gemm_B")


def test_earlier_files_and_the_output_itself_are_merged_in(export, tmp_path):
    (tmp_path / "out").write_text(BUILD + line(8, "Gemm_Slow", 0.5) + line(16, "Gemm_Unchecked", 1e-9))
    saved_on_windows = "\ufeff" + (BUILD + "\n" + line(8, "Gemm_Quick", 0.2)).replace("\n", ",\r\n")
    (tmp_path / "old.csv").write_bytes(saved_on_windows.encode())
    file = export("tunableop", product(16, "Gemm_Won"), also=[tmp_path / "old.csv"])
    assert file.read_text() == BUILD + line(16, "Gemm_Won") + line(8, "Gemm_Quick", 0.2)


def test_an_output_that_is_named_by_a_uri_is_merged_in_too(tmp_path):
    (file := tmp_path / "out").write_text(BUILD + line(8, "Gemm_Mine"))
    api.export(
        write_database(tmp_path / "db.json", product(16, "Gemm_Won")), file.as_uri(), format="tunableop"
    )
    assert file.read_text() == BUILD + line(16, "Gemm_Won") + line(8, "Gemm_Mine")


def test_builds_of_tunableop_are_never_mixed(export, tmp_path):
    with pytest.raises(FarmError, match=r"HIPBLASLT_VERSION is 1000-\w+ against 1000-\w+"):
        export("tunableop", product(16, "Gemm_A"), product(24, "Gemm_B", BUILD.replace("b4e5", "ffff")))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (line(8, "Gemm_A"), "no Validator line"),
        (BUILD + "GemmTunableOp_float_NN,nn_8_8_8_ld_8_8_8\n", ":3: expected OP,PARAMETERS,SOLUTION"),
        (BUILD + line(8, "Gemm_A", "soon"), ":3: expected"),
        (BUILD + BUILD.replace("2.13", "2.14"), ":4: PT_VERSION differs"),
    ],
)
def test_a_bad_line_is_named(text, cause):
    with pytest.raises(FarmError, match=cause):
        tunableop.parse(text, "old.csv")


def test_miopens_lines_join_those_in_the_folder(export, tmp_path, caplog):
    miopen.write_databases(
        {FIND: "a=Old:0.1,0,X\nz=Old:2,0,X\n", PERF: "ax=Old:1,2;New:0\n"}, tmp_path / "out"
    )
    folder = export(
        "miopen",
        convolution(4, {FIND: "a=New:0.3,0,Y;Old:0.4,0,X\n", PERF: "ax=New:64,8\n"}),
        convolution(8, {FIND: "b=New:1,0,Y\n"}),
        convolution(16, {FIND: "c=New:1,0,Y\n"}, layout="channels_last"),
    )
    assert miopen.databases_in(folder) == {
        FIND: "a=New:0.3,0,Y;Old:0.4,0,X\nb=New:1,0,Y\nz=Old:2,0,X\n",
        PERF: "ax=Old:1,2;New:64,8\n",
    }
    assert "converts to another layout" in caplog.text


@pytest.mark.parametrize(
    ("name", "cause"),
    [(FIND.replace("3_5", "3_6"), "3_5_0_a1b2.*3_6_0_a1b2|3_6.*3_5"), (f"../{FIND}", "is not the name")],
)
def test_another_build_of_miopen_or_a_stray_name_is_refused(export, name, cause):
    with pytest.raises(FarmError, match=cause):
        export("miopen", convolution(4, {FIND: "a=S:1\n"}), convolution(8, {name: "b=S:1\n"}))


@pytest.mark.parametrize("form", ["tunableop", "miopen"])
def test_a_cpus_winners_give_no_file(export, form):
    with pytest.raises(FarmError, match="needs a GPU"):
        export(form, entry())


def test_a_cpus_run_does_not_pass_an_earlier_file_off_as_its_own(export, tmp_path):
    (earlier := tmp_path / "earlier.csv").write_text(BUILD + line(16, "Gemm_Rocblas_1"))
    with pytest.raises(FarmError, match="were tuned on a CPU"):
        export("tunableop", entry(), also=[earlier])
    assert not (tmp_path / "out").exists()


def halves(lines):
    shuffled = random.Random(0).sample(lines, len(lines))
    return "".join(shuffled[::2]), "".join(shuffled[1::2])


def test_a_tunableop_file_that_is_split_and_merged_has_all_its_lines(export, tmp_path):
    lines = (SAMPLES / "tunableop.csv").read_text().splitlines(keepends=True)
    header = [text for text in lines if text.startswith("Validator")]
    parts = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for part, half in zip(parts, halves(lines[len(header) :]), strict=True):
        part.write_text("".join(header) + half)
    assert sorted(export("tunableop", also=parts).read_text().splitlines(keepends=True)) == sorted(lines)


def test_a_miopen_database_that_is_split_and_merged_has_all_its_lines(export, tmp_path):
    lines = (SAMPLES / "miopen.ufdb.txt").read_text().splitlines(keepends=True)
    parts = [tmp_path / "a", tmp_path / "b"]
    for part, half in zip(parts, halves(lines), strict=True):
        miopen.write_databases({FIND: half}, part)
    assert sorted((export("miopen", also=parts) / FIND).read_text().splitlines(keepends=True)) == sorted(
        lines
    )
