"""A damaged answer costs one row: it neither vanishes nor ends the run."""

import textwrap

import pytest

from farm.core.author_message import for_author
from farm.core.settings import Settings
from farm.kernels.plugins import plugins_loaded
from farm.kernels.problem_sets.files import read_set
from farm.kernels.problem_sets.loading import solution_sources
from farm.measure.failures import failure_columns
from registry.implementations import select
from tests.checks import CPU, check, only_case
from tests.kernels.test_kernelbench_sets import MODEL

DAMAGED = {
    b"": "Model",
    b"import torch\nclass Mine: pass\n": "Model",
    b"I cannot write this kernel.": "line 1\n    I cannot write this kernel.",
    b"import torch\n\n# caf\xe9\nclass ModelNew: pass\n": 'not UTF-8 text\n  File "{}", line 3',
    MODEL.encode("utf-16"): "not UTF-8 text",
    b"x = 1\0": "null bytes",
    b"Here it is:\n\n```python\nclass ModelNew(Absent): pass\n```\n": "line 4, in <module>\n    class ModelNew",
    b"```python\nimport torch\n": "line 1\n    ```python",
}


def test_each_damaged_answer_fails_by_itself(tmp_path):
    (tmp_path / "1_Sine.py").write_text(MODEL)
    (folder := tmp_path / "llm").mkdir()
    (folder / "eval_results.json").write_text('{"1": [')
    files = [folder / f"level_1_problem_1_sample_{sample}_kernel.py" for sample in range(len(DAMAGED) + 2)]
    files[0].write_text(MODEL.replace("Model", "ModelNew"), encoding="utf-8-sig", newline="\r\n")
    files[-1].symlink_to("absent")
    for file, content in zip(files[1:], DAMAGED, strict=False):
        file.write_bytes(content)
    with plugins_loaded(Settings(problems=(str(tmp_path / "1_Sine.py"),), solutions=(str(folder),))):
        check(case := only_case("1_Sine"), select(case, CPU, "llm")[1])
        for sample, cause in enumerate([*DAMAGED.values(), "cannot be read"], 1):
            with pytest.raises(Exception) as caught:
                select(case, CPU, name := f"llm_sample_{sample}")
            row = failure_columns(caught.value)
            assert row["status"] == "error"
            assert cause.format(files[sample].name) in for_author(
                row["message"], solution_sources("1_Sine", name)
            )


ANSWER = MODEL.replace("Model", "ModelNew")
WRONG = "class ModelNew: ...\n"
REPLIES = [
    f"```python\n{ANSWER}```",
    f"Here\u2019s one try:\n```py\n{WRONG}```\nAnd mended: ```\n{ANSWER}```\n```sh\nls\n```",
    f"1. The code:\n   ```python\n{textwrap.indent(ANSWER, '   ')}   ```",
    f"```python\n{ANSWER}",
    f"``` python\n{ANSWER}```",
    f'```python title="model.py"\n{ANSWER}```\nclass ModelNew replaces Model.',
    f"{ANSWER}```\nThe class ModelNew is faster.",
    f'{ANSWER}USAGE = """\n```\n{WRONG}```\n"""',
]


def test_a_reply_in_markdown_is_judged_by_its_code(tmp_path):
    (tmp_path / "1_Sine.py").write_text(MODEL)
    (folder := tmp_path / "llm").mkdir()
    for sample, reply in enumerate(REPLIES, 1):
        (folder / f"level_1_problem_1_sample_{sample}_kernel.py").write_text(
            reply, encoding="utf-8", newline="\r\n"
        )
    with plugins_loaded(Settings(problems=(str(tmp_path / "1_Sine.py"),), solutions=(str(folder),))):
        for sample in range(1, len(REPLIES) + 1):
            check(case := only_case("1_Sine"), select(case, CPU, f"llm_sample_{sample}")[1])


def test_a_file_with_a_problems_name_is_an_answer_and_a_helper_is_not(tmp_path, caplog):
    (tmp_path / "sine.py").write_text(MODEL)
    (folder := tmp_path / "llm").mkdir()
    (folder / "sine.py").write_text("")
    (folder / "helper.py").write_bytes(b"# caf\xe9")
    (folder / "cut.json").write_text('{"name": "mine", "definition": "norm", "spec": {')
    (folder / "nameless.json").write_text('{"spec": {')
    (folder / "gone.py").symlink_to("absent")
    problems = [read_set(str(tmp_path / "sine.py"), are_solutions=False)]
    found = read_set(str(folder), are_solutions=True, problems=problems)
    assert list(found.texts) == ["cut.json", "sine.py"]
    assert found.records()["cut.json"]["definition"] == "norm"
    assert "nameless.json is not JSON" in caplog.text and "gone.py cannot be read" in caplog.text
