"""Tests what is masked, what stays readable, and that printed commands still work."""

import json
import os
import re
import subprocess

import pytest

import farm
from farm.core.config import resolve
from farm.core.errors import log
from farm.core.masking import mask, masked, shell_command
from farm.store.location import public_address

SECRET = "hunter2x"


@pytest.mark.parametrize(
    "template",
    [
        "s3://user:{}@bucket/runs",
        "s3://user:a/{}@bucket/runs",
        "redis://:{}@host:6379",
        "https://user:p@{}@host/simple",
        "git+https://{}@host/repo",
        "abfs://container@account/runs?sv=2022&sig={}&sp=r",
        "https://host/f?X-Amz-Signature={}",
        "https://host/f?a=1&X-Amz-Security-Token={}",
        "https://host/f?X-Amz-Credential={}%2F2026",
        "https://host/f?key={}",
        "HF_TOKEN={} make",
        "export DB_PASS='two {}'; make",
        'AWS_SECRET_ACCESS_KEY="{}" make',
        "cmake -DAPI_KEY={} .",
        "make FLAGS=GITHUB_TOKEN={}",
        "connect(password='{}')",
        "AccountName=a;AccountKey={};",
        "login --token {}",
        "login --registry-password={}",
        "curl -u me:{} host",
        "curl -H 'Authorization: Bearer {}' host",
        "curl -H 'X-Api-Key: {}' host",
        "401 for hf_{}AbCdEfGhIjKlMnOpQrStUv",
    ],
)
def test_a_secret_is_known_by_its_form(template):
    text = mask(template.format(SECRET))
    assert SECRET not in text and mask(text) == text
    assert text != mask(template.format("other9xx"))


@pytest.mark.parametrize(
    "text",
    [
        "--base takes KEY=VALUE",
        "env.OMP_NUM_THREADS=2",
        "env.ONEDNN_MAX_CPU_ISA=AVX512_CORE_BF16",
        "env.PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
        "env.TOKENIZERS_PARALLELISM=false",
        "env.MAX_TOKENS=131072",
        "env.HF_TOKEN_PATH=token.txt",
        "env.USE_AUTH=1",
        "env.CACHE_KEY=linux-torch",
        "rev=0123abcd4567ef890123abcd4567ef890123abcd",
        "--knob per_token=rowwise --knob key_dtype=float16 --knob two_pass=always",
        "routed_moe --tokens 131072 --token 64",
        "s3://bucket/runs?endpoint_override=minio:9000&scheme=http",
        "abfs://container@account.dfs.core.windows.net/runs",
        "ssh://git@host/repo http://host:8080/a@b",
        'HF_TOKEN="$HF_TOKEN" pip install -i https://me:$PASSWORD@host .',
        json.dumps({"base": "env.HF_TOKEN=", "new": "rev=main"}),
    ],
)
def test_harmless_text_stays(text):
    assert masked(text) == text


def test_a_secret_of_the_environment_is_masked_in_errors_and_in_the_log(monkeypatch, caplog):
    monkeypatch.setenv("WANDB_API_KEY", SECRET)
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:index%2Fword@host")
    log.warning("got %s and index/word", SECRET)
    assert "got {secret:WANDB_API_KEY:" in caplog.text and "index/word" not in caplog.text
    assert SECRET not in repr(farm.FarmError(f"got {SECRET}"))


def test_a_password_that_is_a_plain_word_does_not_spoil_paths(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "testing")
    assert mask("/home/testing/testing.py") == "/home/testing/testing.py"
    assert "testing" not in mask("the password testing is wrong")


@pytest.mark.parametrize("word", ["env.PIN_PASSWORD=abc", "env.A_TOKEN=it's two", "env.PLAIN=a81Kq0zzP3x7"])
def test_a_sides_secret_is_masked_whole(word):
    (stored,) = masked(resolve(None, {"base": [word]})).base
    name = word[4:].partition("=")[0]
    assert stored[:-5] == f"env.{name}={{secret:{name}:" and masked(stored) == stored


def test_a_printed_command_reads_its_secrets_from_variables(monkeypatch):
    monkeypatch.setenv("OLD_ONE", SECRET)
    words = [f"env.A_TOKEN={SECRET}", "env.A_TOKEN=second9x", "B_TOKEN=third9xx make 'a b'", ""]
    resolve(None, {"base": words[:1], "new": words[1:2], "build": words[2]})
    command = shell_command(["printf", "%s\\n", *masked(words)])
    assert mask(command) == command and not any(part in command for part in (SECRET, "9x"))
    variables = os.environ | {"A_TOKEN_2": "second9x", "B_TOKEN": "third9xx"}
    assert subprocess.check_output(["sh", "-c", command], env=variables, text=True).splitlines() == words


def test_an_address_is_shown_without_its_secrets():
    assert public_address(f"s3://user:a/{SECRET}@bucket/runs?region=x") == "s3://bucket/runs?region=x"
    assert SECRET not in repr(farm.Run("r", f"s3://user:{SECRET}@bucket/r", {}, 0))


def test_a_token_is_masked_in_a_message_that_was_cut(monkeypatch):
    monkeypatch.setenv("A_TOKEN", token := "q1W2e3R4t5Y6u7I8o9P0a1S2d3F4")
    text = mask(f"{token[5:]} was refused, got {token[:-5]}")
    assert re.fullmatch(r"\{secret:\S+} was refused, got \{secret:\S+}", text)
