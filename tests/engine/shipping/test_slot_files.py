"""The variables and files of a slot whose node has other ones than the coordinator."""

import json
import os
import shutil
from pathlib import Path

import pytest

from farm.core.bundles import Bundle
from farm.core.errors import FarmError
from farm.core.loaded_files import digest_of
from farm.engine.messages import Travel
from farm.engine.shipping import slot_files
from farm.engine.shipping.expectations import Expectations
from farm.engine.shipping.listing import this_machine
from farm.engine.shipping.slot_files import SlotFiles
from farm.engine.shipping.source import LocalFiles
from farm.engine.shipping.variables import (
    bundle_of_variables,
    named_folders,
    slot_variables,
    travelling_variables,
)
from farm.host import nearby_files
from farm.kernels.devices.gpu.vendor_files import private_files
from farm.kernels.plugin_sources import plugin_files


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("FARM_FILES_DIR", str(tmp_path / "node"))
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)


def slot_with(tmp_path, bundles, source):
    files = SlotFiles(str(tmp_path), source, bundles, os.getcwd())
    files.hold(())
    return files


def test_the_vendors_files_reach_a_slot_but_secrets_and_a_hosts_own_do_not(tmp_path, monkeypatch):
    contents = {
        "tunableop_results0.csv": "tuned",
        "miopen/gfx942.HIP.3.ufdb.txt": "a=b\n",
        "triton/KEY/k.autotune.json": "{}",
        "triton/KEY/k.cubin": "large",
    }
    for name, text in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    stated = {
        "PYTORCH_TUNABLEOP_ENABLED": "1",
        "MIOPEN_USER_DB_PATH": "miopen",
        "TRITON_CACHE_AUTOTUNING": "1",
    }
    stated["TRITON_CACHE_DIR"] = os.path.abspath("triton")
    staying = {
        "TRITON_PTXAS_PATH": "/usr/bin/env",
        "TRITON_API_KEY": "hunter2-hunter2",
        "CUDA_VISIBLE_DEVICES": "3",
    }
    staying |= {"MY_STORE": "s3://ann:password1@host/x", "MIOPEN_CUSTOM_CACHE_DIR": str(tmp_path)}
    monkeypatch.setattr(os, "environ", stated | staying | {"FARM_FILES_DIR": str(tmp_path / "node")})
    sent, kept = travelling_variables({"CUDA_VISIBLE_DEVICES", "MY_STORE", "MY_MODE", "HF_TOKEN"})
    assert sent == stated | {"PYTORCH_TUNABLEOP_FILENAME": None}
    assert kept == ["CUDA_VISIBLE_DEVICES", "MY_MODE", "MY_STORE", "TRITON_API_KEY", "TRITON_PTXAS_PATH"]
    expected = Expectations.of([], set(), kept)
    assert "hunter2" not in repr(expected) and "password1" not in repr(expected)

    source, bundles = LocalFiles(1000), bundle_of_variables(sent)
    list(map(source.listing, bundles))
    for name in contents:
        Path(name).write_text("the node's own")
    files = slot_with(tmp_path, bundles, source)
    here = {name: value for name, value in slot_variables(sent, files.paths).items() if value is not None}
    (own := tmp_path / "slot").mkdir()
    private_files(own, here)
    assert (own / "tunableop0.csv").read_text() == "tuned"
    assert (own / "miopen/gfx942.HIP.3.ufdb.txt").read_text() == "a=b\n"
    assert [file.read_text() for file in Path(here["TRITON_CACHE_DIR"]).glob("*/*")] == ["{}"]
    missing = slot_variables({"MIOPEN_USER_DB_PATH": "/only/on/the/node"}, files.paths)
    assert missing == {"MIOPEN_USER_DB_PATH": ""}
    os.environ["CUDA_VISIBLE_DEVICES"] = "0"
    assert expected.check(files) == ["CUDA_VISIBLE_DEVICES belongs to each host, and is 0 there but 3 here"]


def test_a_slot_that_works_in_place_goes_back_to_the_first_bytes_after_an_edit(tmp_path):
    Path("table").write_text("first")
    files = slot_with(tmp_path, [Bundle.of("", ["table"])], LocalFiles(1000))
    assert files.paths.here("table") == os.path.abspath("table") and not files.copy_edited()
    Path("table").write_text("edited")
    assert files.copy_edited() and not files.copy_edited()
    assert Path(files.paths.here("table")).read_text() == "first"


def test_a_file_of_the_node_that_is_not_the_coordinators_fails_the_row(tmp_path, monkeypatch):
    monkeypatch.setattr(slot_files, "this_machine", lambda: "another")
    Path(path := os.path.abspath("table")).write_text("the coordinator's")
    files = slot_with(tmp_path, [], LocalFiles(1000))

    def stored(loaded):
        return files.as_stored({"status": "ok", "median_us": 1.0, "loaded_files": json.dumps(loaded)})

    assert stored({path: digest_of(path), "/only/on/the/node": "0"})["status"] == "ok"
    failed = stored({path: "0" * 16})
    assert failed["status"] == "error" and path in failed["message"] and "median_us" not in failed


def test_a_missing_program_refuses_the_node_only_if_the_plugin_would_carry_on(tmp_path, monkeypatch):
    files = slot_with(tmp_path, [], LocalFiles(1000))
    monkeypatch.setattr(shutil, "which", lambda name: None)
    (warning,) = Expectations(programs={"nvcc": False}, packages={"pytest": True}).check(files)
    assert "lacks the program nvcc" in warning
    with pytest.raises(FarmError, match="FARM_MAY_LACK=nvcc"):
        Expectations(programs={"nvcc": True}).check(files)


def test_a_variables_folder_is_not_copied_to_a_node_that_sees_that_very_folder():
    os.mkdir("exchange")
    variables = {"MY_FOLDER": os.path.abspath("exchange")}
    bundles, folders = bundle_of_variables(variables), named_folders(variables)
    travel = Travel(LocalFiles(1), bundles, "/", variables, Expectations(), this_machine(), folders, None)
    assert travel.bundles_for_this_node() == []
    os.rename("exchange", "moved")
    os.mkdir("exchange")
    assert len(travel.bundles_for_this_node()) == 1


@pytest.mark.parametrize("name", ["GOOGLE_APPLICATION_CREDENTIALS", "MY_API_KEY_FILE", "HF_TOKEN_PATH"])
def test_the_file_that_a_secrets_variable_names_stays_behind(monkeypatch, name):
    Path(path := os.path.abspath("project-1234.json")).write_text("private")
    monkeypatch.setenv(name, path)
    sent, kept = travelling_variables({name})
    assert name in kept and name not in sent
    assert bundle_of_variables({name: path}) == () and bundle_of_variables({"MY_TABLE": path})


def test_a_folder_that_is_too_large_is_named_where_the_plugin_will_not_find_it(tmp_path, monkeypatch):
    monkeypatch.setattr(nearby_files, "_LARGEST_FOLDER_BYTES", 1)
    os.mkdir("data")
    Path("data/large").write_text("12")
    Path("k.py").write_text("FILES = ['data/']")
    (plugin,), source = plugin_files(["k.py"]), LocalFiles(1000)
    expected = Expectations.of([plugin.needs], set(), [])
    assert expected.check(slot_with(tmp_path, plugin.bundles, source)) == []
    os.remove("k.py")
    (warning,) = expected.check(slot_with(tmp_path, plugin.bundles, source))
    assert f"{os.path.abspath('data')}, which is too large" in warning
