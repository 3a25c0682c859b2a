"""The Python module and the C header pick what the fitted rule picks, and hold the user's text as text."""

import ast
import json
import math
import random
import runpy
import shutil
import subprocess
from dataclasses import replace

import pytest

import farm
from farm.core.loaded_files import digest_of
from farm.stats.config_rule import NoConfig, expected_loss, fit
from farm.store.database.implementation_results import BestConfig
from tests.config_tables import carrying, table_of
from tests.databases import entry, write_database

COMPILERS = pytest.mark.parametrize(
    "compiler", [("gcc", "-std=c99", "-xc"), ("g++", "-std=c++11", "-xc++")], ids=["c", "c++"]
)
WHERE = {
    1: ("n >= 2", lambda m, n, dtype: n >= 2),
    2: ("n % 2 == 0 and (m - 40) // 3 != -1", lambda m, n, dtype: n % 2 == 0 and (m - 40) // 3 != -1),
    4: ("m // (n // 8) >= 0 and m * n < 5000000000", lambda m, n, dtype: n >= 8 and m * n < 5000000000),
    8: ("dtype == 'half' or min(m, n) > 64", lambda m, n, dtype: dtype == "half" or min(m, n) > 64),
}


def sizes(seed, count, bits):
    draw = random.Random(seed)
    return [
        {
            "m": int(2 ** draw.uniform(0, bits)),
            "n": int(2 ** draw.uniform(0, bits)),
            "dtype": draw.choice(["half", "float"]),
        }
        for _ in range(count)
    ]


def time_us(config, flags):
    return 2 + abs(math.log2(config["TILE"]) - math.log2(flags["m"] * flags["n"]) / 6)


@pytest.fixture(scope="module")
def table():
    configs, conditions = [{"TILE": tile} for tile in WHERE], [text for text, _ in WHERE.values()]
    cases = [flags for flags in sizes(0, 60, 10) if flags["n"] > 1]
    return table_of(configs, conditions, cases, time_us, flag_defaults={"n": 64, "dtype": "float"})


@pytest.fixture(scope="module")
def small():
    return table_of(
        [{"TILE": 1}, {"TILE": 8}], ["True"] * 2, [{"m": 1, "n": 1}, {"m": 999, "n": 999}], time_us
    )


def database(folder, *tables, **changes):
    return write_database(folder / "db.json", carrying(entry(), *tables, **changes))


def exported(source, file, **options):
    farm.export(source, file, **options)
    return runpy.run_path(str(file)) if file.suffix == ".py" else file.read_text()


def run_program(compiler, folder, source, stdin=""):
    """A second file includes every header and uses nothing, as happens in a real program."""
    if not shutil.which(compiler[0]):
        pytest.skip(f"{compiler[0]} is not installed")
    includes = "".join(f'#include "{header.name}"\n' * 2 for header in sorted(folder.glob("*.h")))
    (folder / "main.c").write_text(f"#include <stdio.h>\n{includes}{source}")
    (folder / "other.c").write_text(includes)
    strict = ("-Wall", "-Wextra", "-Wshadow", "-pedantic", "-Werror")
    subprocess.run([*compiler, *strict, "main.c", "other.c", "-o", "main"], cwd=folder, check=True)
    return subprocess.check_output([folder / "main"], input=stdin, encoding="utf-8").splitlines()


@COMPILERS
def test_c_picks_what_python_and_the_rule_pick_and_none_breaks_where(tmp_path, table, compiler):
    source = database(tmp_path, table)
    function, rule, cases = exported(source, tmp_path / "all.py")["mm"], fit(table), sizes(1, 4000, 20)
    exported(source, tmp_path / "all.h")
    exported(source, tmp_path / "two.h", max_configs=2)
    program = """
    #define TILE_OF(index, TILE) case index: return TILE;
    static int tile_of(int index) { switch (index) { all_mm_each_config(TILE_OF) } return 0; }
    int main(void) {
        char dtype[8];
        all_mm_flags flags = all_mm_defaults(7);
        printf("%lld %lld %s %d\\n", flags.m, flags.n, flags.dtype, two_mm_config_count);
        flags.dtype = dtype;
        while (scanf("%lld %lld %7s", &flags.m, &flags.n, dtype) == 3) {
            const all_mm_config *config = all_mm_choose(flags);
            printf("%d %d\\n", config ? config->TILE : 0, tile_of(all_mm_index(flags)));
        }
        return 0;
    }
    """
    lines = "".join("{m} {n} {dtype}\n".format(**flags) for flags in cases)
    defaults, *picks = run_program(compiler, tmp_path, program, lines)

    assert defaults == "7 64 float 2"
    for flags, pick in zip(cases, picks, strict=True):
        if pick == "0 0":
            assert not any(allows(**flags) for _, allows in WHERE.values())
            with pytest.raises(ValueError, match=f"no config of mm .* n={flags['n']}"):
                function(**flags)
            with pytest.raises(NoConfig):
                rule.choose(flags)
        else:
            tile = function(**flags)["TILE"]
            assert (
                pick == f"{tile} {tile}" and rule.choose(flags) == {"TILE": tile} and WHERE[tile][1](**flags)
            )
    assert {int(pick.split()[0]) for pick in picks} == {0, *WHERE}


def test_cpp_gets_the_chosen_knobs_as_constants_by_name(tmp_path, table):
    exported(database(tmp_path, table), tmp_path / "all.h")
    rule, cases = fit(table), [flags for flags in sizes(2, 300, 12) if flags["n"] > 1]
    program = """
    template <int Tile> void kernel() { printf("%d\\n", Tile); }
    int main() {
        char dtype[8];
        auto flags = all_mm_defaults(1);
        flags.dtype = dtype;
        while (scanf("%lld %lld %7s", &flags.m, &flags.n, dtype) == 3)
            if (!all_mm_dispatch(flags, [](auto config) { kernel<config.TILE>(); })) puts("none");
    }
    """
    lines = "".join("{m} {n} {dtype}\n".format(**flags) for flags in cases) + "1 1 float\n"
    *picks, last = run_program(("g++", "-std=c++14", "-xc++"), tmp_path, program, lines)

    assert picks == [str(rule.choose(flags)["TILE"]) for flags in cases] and len(set(picks)) > 1
    assert last == "none"


@COMPILERS
def test_a_kernel_keeps_its_own_macros_or_takes_those_of_one_config(tmp_path, compiler):
    configs = [{"TILE": 1, "SUM": "char", "PAD": None}, {"TILE": 8, "SUM": "long long", "PAD": True}]
    cases = [{"m": 1, "n": 1}, {"m": 999, "n": 999}]
    exported(database(tmp_path, table := table_of(configs, ["True"] * 2, cases, time_us)), tmp_path / "k.h")
    program = """
    #ifndef PAD
    #define PAD 0
    #endif
    int main(void) { printf("%d %d %d\\n", TILE, (int)sizeof(SUM), PAD); return 0; }
    """
    assert run_program((*compiler, "-DTILE=5", "-DSUM=short"), tmp_path, program) == ["5 2 0"]
    for index, config in enumerate(fit(table).configs):
        expected = {1: "1 1 0", 8: "8 8 1"}[config["TILE"]]
        assert run_program((*compiler, f"-Dk_mm_build={index}"), tmp_path, program) == [expected]
    with pytest.raises(subprocess.CalledProcessError):
        run_program((*compiler, "-Dk_mm_build=2"), tmp_path, "int main(void) { return 0; }")


def test_the_module_stands_alone_and_says_what_is_known(tmp_path, table):
    function = exported(source := database(tmp_path, table), file := tmp_path / "rule.py")["mm"]
    text = file.read_text()

    assert {type(node) for node in ast.parse(text).body} == {ast.FunctionDef} and "import" not in text
    comment = " ".join(word for line in text.splitlines() if line[:1] == "#" for word in line[1:].split())
    for fact in (
        entry().device,
        "of mine",
        f"Tuned for {len(table.cases)} cases",
        expected_loss(table).describe(),
    ):
        assert " ".join(fact.split()) in comment
    function(m=5).clear()
    assert function(m=5) == function(m=5, n=64, dtype="float") != {}
    for wrong in ({}, {"m": 5, "size": 1}):
        with pytest.raises(TypeError):
            function(**wrong)
    farm.export(source, tmp_path / "db.csv")
    farm.export(tmp_path / "db.csv", tmp_path / "again", format="python", implementation="mine")
    assert (tmp_path / "again").read_text() == text


@COMPILERS
def test_names_and_values_of_any_kind_stay_what_they_are(tmp_path, compiler):
    text = "*/ /* \"'\\ ??/ é{0}"
    configs = [
        {
            "int": text,
            "a-b": 0.1,
            "a_b": True,
            "split": None,
            "big": 2**40,
            "triton.k": "BLOCK=64;EVEN=False",
        },
        {"int": None, "a-b": 2, "a_b": False, "split": 3, "big": 1, "triton.k": "BLOCK=32;EVEN=True"},
    ]
    cases = [
        {"class": size, "flags": 1, "min": 0.5, "mode": text + "\n", "on": True, "pad": None}
        for size in (1, 9)
    ]
    conditions = [
        f"min(flags, 2) > min and mode == {text + chr(10)!r} and on",
        "flags > 1 and (pad is None or pad < 3)",
    ]
    fields = {"implementation": text + "\nraise SystemExit", "flag_defaults": cases[0]}
    odd = table_of(
        configs, conditions, [*cases, cases[0] | {"flags": 2, "on": False}], lambda *_: 1, **fields
    )
    source = database(tmp_path, replace(odd, op="aten::mm"), replace(odd, op="aten::mm", direction="bwd"))
    module = exported(source, tmp_path / "odd.py")
    exported(source, tmp_path / "2-odd.h")

    plain = {knob: value for knob, value in configs[0].items() if knob != "triton.k"}
    assert module["aten_mm"](class_=3) == module["aten_mm_bwd"]() == plain | {"BLOCK": 64, "EVEN": False}
    assert module["aten_mm"](flags=2, min_=3)["BLOCK"] == 32
    with pytest.raises(ValueError):
        module["aten_mm"](flags=2, on=False, pad=3)
    program = """
    int main(void) {
        x2_odd_aten_mm_flags flags = x2_odd_aten_mm_defaults();
        for (; flags.flags < 3; flags.flags++, flags.mode = "other") {
            const x2_odd_aten_mm_config *c = x2_odd_aten_mm_choose(flags);
            printf("%s\\n[%g, %d, %d, %d, %lld, %d, %d]\\n", c->int_ ? c->int_ : "null",
                   c->a_b_, c->a_b, c->split, c->split_is_none, c->big, c->BLOCK, c->EVEN);
        }
        flags.pad = 3;
        if (x2_odd_aten_mm_index(flags) != 1) return 1;
        flags.pad_is_none = 0;
        return x2_odd_aten_mm_index(flags) != -1;
    }
    """
    assert run_program(compiler, tmp_path, program) == [
        text,
        json.dumps([0.1, 1, 0, 1, 2**40, 64, 0]),
        "null",
        json.dumps([2, 0, 3, 0, 1, 32, 1]),
    ]


def test_a_flag_that_is_none_only_by_default_gets_the_rules_choice(tmp_path, small):
    optional = replace(small, flag_defaults={"m": None, "n": None})
    function = exported(database(tmp_path, optional), tmp_path / "rule.py")["mm"]
    assert function() == fit(optional).choose({}) != function(m=1, n=1)


def test_the_options_of_two_triton_kernels_keep_their_kernels_name(tmp_path):
    config = {"triton.first": "BLOCK=64", "triton.second": "BLOCK=8;MODE=fast"}
    source = database(tmp_path, table_of([config], ["True"], [{"m": 1}], lambda *_: 1))
    knobs = exported(source, tmp_path / "rule.py")["mm"](m=2)
    assert knobs == {"first.BLOCK": 64, "second.BLOCK": 8, "second.MODE": "fast"}


def test_what_cannot_be_exported_is_refused_with_its_reason(tmp_path, small):
    def refuses(source, reason, file="rule.py", **options):
        with pytest.raises(farm.FarmError, match=reason):
            farm.export(source, tmp_path / file, **options)
        assert not (tmp_path / file).exists()

    two = database(tmp_path, small, replace(small, implementation="yours"))
    refuses(two, r"pass --implementation mine\|yours")
    refuses(two, "implementation torch; choose from mine, yours", implementation="torch")
    refuses(two, "at least 1", implementation="mine", max_configs=0)
    refuses(two, "--implementation is for --format c-header or python", "x.json", implementation="mine")
    refuses(two, "--max-configs is for", "x.json", max_configs=4)
    refuses(write_database(tmp_path / "old.json", entry()), "Run farm tune")
    best = BestConfig(backend="eager", implementation="mine", config={"TILE": 1}, time_us=1.0)
    refuses(write_database(tmp_path / "cut.json", entry(best_configs=(best,))), "mine was searched.*--resume")

    for field, other in (("target", "cuda:sm_90"), ("device", "Other"), ("threads", 4)):
        both = write_database(
            tmp_path / "both.json", *(carrying(one, small) for one in (entry(), entry(**{field: other})))
        )
        refuses(both, f"a rule is for one .*{field}")
        if field != "threads":
            assert other in exported(both, tmp_path / "chosen.h", target=other)

    (kernel := tmp_path / "kernel.cpp").write_text("right")
    source = database(tmp_path, small, files={str(kernel): digest_of(kernel)})
    exported(source, tmp_path / "before.py")
    kernel.write_text("wrong")
    refuses(source, "kernel.cpp has changed")
    (plugin := tmp_path / "k.py").write_text("")
    refuses(database(tmp_path, small, versions={"plugin k.py": "0"}), "k.py has changed", plugin=[plugin])


@pytest.mark.parametrize("name", ["plugin.py", "kernel.h"])
def test_only_an_earlier_export_is_written_over(tmp_path, small, name):
    source, file = database(tmp_path, small), tmp_path / name
    file.write_text("mine")
    for may_replace in (False, True):
        with pytest.raises(farm.FarmError, match="is not an earlier export"):
            farm.export(source, file, replace=may_replace)
    assert file.read_text() == "mine"

    file.unlink()
    farm.export(source, file)
    farm.export(source, file, max_configs=1)
    assert "1 config of" in file.read_text()
    file.write_text(edited := file.read_text().replace("TILE", "tile"))
    with pytest.raises(farm.FarmError, match="was edited"):
        farm.export(source, file)
    farm.export(source, file, replace=True)
    assert "TILE" in file.read_text() and (tmp_path / f"{name}.kept-1").read_text() == edited
