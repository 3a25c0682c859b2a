"""Which implementation is chosen, and which registrations are refused."""

from dataclasses import replace

import pytest

from registry import RegistryError, Target, Unsupported, implementation, parse_command, register_op
from registry.catalog import op_named
from registry.implementations import implementations, select, temporary_registrations

(GEMM,) = parse_command("gemm -m 4 -n 4 -k 4")
CPU, MI300 = Target("cpu", "x86_64-avx2"), Target("rocm", "gfx942")


@pytest.fixture(autouse=True)
def undone_afterwards():
    with temporary_registrations():
        yield


def register(name, returns=print, **options):
    implementation("gemm", name=name, **options)(lambda signature, target, **config: returns)


def chosen(target, name=None):
    return select(GEMM, target, name)[0].name


def test_the_highest_level_wins_and_then_the_most_exact_target():
    register("anywhere")
    register("amd", target="rocm")
    register("mi300", target="rocm:gfx942")
    register("low", target="cpu", level=5)
    assert [chosen(each) for each in (CPU, Target("rocm", "gfx90a"), MI300)] == ["anywhere", "amd", "mi300"]
    assert chosen(CPU, "low") == "low"
    register("high", level=30)
    assert chosen(MI300) == "high"


def test_a_builder_that_declines_passes_to_the_next_level_unless_it_was_asked_for():
    @implementation("gemm", name="picky")
    def build(signature, target):
        raise Unsupported("forward only")

    assert chosen(CPU) == "torch"
    with pytest.raises(Unsupported, match="picky: forward only"):
        chosen(CPU, "picky")


def test_a_clash_is_an_error_and_an_override_takes_effect_at_once():
    register("first")
    with pytest.raises(RegistryError, match=r"first of gemm .* is already registered"):
        register("first")
    register("second")
    assert (chosen(CPU), chosen(CPU, "second")) == ("first", "second")
    register("third", override=True)
    assert chosen(CPU) == "third"
    with pytest.raises(Unsupported, match="no implementation first"):
        chosen(CPU, "first")


@pytest.mark.parametrize("override", [False, True])
def test_no_level_is_taken(override):
    register("last_resort", level=0, override=override)
    register("one")
    register("two")
    assert [each.name for each in implementations("gemm")] == [
        "one",
        "two",
        "torch",
        "drop_in",
        "last_resort",
    ]


def test_a_knobs_first_value_is_its_default():
    space = {"block": [64, 32], "fused": [True, False]}
    implementation("gemm", name="tiled", space=space)(lambda signature, target, **config: lambda: config)
    assert select(GEMM, CPU)[1]() == {"block": 64, "fused": True}
    assert select(GEMM, CPU, config={"block": 32})[1]() == {"block": 32, "fused": True}


def test_what_a_builder_returns_is_validated():
    register("forgetful", returns=None, target="cpu")
    with pytest.raises(RegistryError, match="forgetful of gemm for target cpu returned NoneType"):
        chosen(CPU)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"target": "cdua"}, "did you mean cuda"), ({"space": {"block": 64}}, "needs a non-empty list")],
)
def test_a_mistaken_registration_is_explained(options, cause):
    with pytest.raises(RegistryError, match=cause):
        register("mine", **options)


def test_two_ops_cannot_claim_one_command():
    with pytest.raises(RegistryError, match="gemm"):
        register_op(replace(op_named("gemm"), name="another"))


def test_traits_list_every_hook_that_an_op_has_and_no_other_field():
    assert op_named("gemm").traits == ("slices", "shrink", "canonical", "restate")
    assert op_named("grouped_mm").traits == (
        "draw",
        "native",
        "stated_limits",
        "scratch_bytes",
        "from_calls",
        "from_blas",
    )
