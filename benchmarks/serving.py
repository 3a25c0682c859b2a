"""How often the starts of a serving engine's search hold a config that it ships, and how many trials a layer takes.

It needs no GPU, and reads only the JSON files of vLLM and SGLang. A shipped config is not always the fastest one,
so these figures say nothing of a speed-up.
"""

import argparse
import json
import math
import sys
import tempfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from harness import ROOT, Figures

sys.path.insert(0, str(ROOT))

from farm.core.serving import (
    SERVING_ENGINES,
    TOKEN_COUNTS,
    Config,
    ConfigFile,
    Installation,
    entry_for,
    file_name,
    parse_name,
)
from farm.kernels.serving import adapters
from farm.store.vendors.gpu_names import Gpu, gpu_named
from farm.store.vendors.shipped_configs import ShippedFile, shipped_files, shipped_starts, tiles_of
from farm.tuning.serving.starts import SHIPPED_STARTS, from_shipped
from registry import parse_command
from registry.implementation_record import Space
from tests.planted_serving import PlantedServer

DEVELOPED_ON = ("A100", "H20", "H200", "MI300")
"""The weights of the ranking were chosen with these GPUs left out, so the figures of the others are the fair ones."""
LEAST_FILES = 15
MOST_TRIALS = 1200
# A config means the same with these values as it does without their keys.
NEUTRAL = {"USE_TMA": False, "SPLIT_K": 1, "SWAP_AB": False, "num_ctas": 1}
METHODS = ("farm", "commonest", "random")
LAYER = {"hidden_size": 4096, "moe_intermediate_size": 1280, "num_experts": 96, "num_experts_per_tok": 6}
WARNINGS = {"vllm": "Using default MoE config.", "sglang": "Using default MoE kernel config."}


def gpu_of(file: ShippedFile) -> Gpu:
    return gpu_named(file.named.device_name)


def space_of(file: ConfigFile) -> Space | None:
    """Returns the values that farm searches for a file's keys, or None if farm does not tune such a file."""
    kind = gpu_named(file.device_name).kind
    if kind not in ("cuda", "rocm") or file.dtype not in (None, "fp8_w8a8", "int4_w4a16"):
        return None
    if file.kernel == "block_fp8":
        return adapters()[file.engine].space("scaled_mm", kind) if file.block_shape == (128, 128) else None
    weights = {None: "none", "fp8_w8a8": "fp8", "int4_w4a16": "int4"}[file.dtype]
    if file.block_shape:
        weights = f"fp8_block --group_size {file.block_shape[1]}"
    sizes = "--tokens 1 --hidden 1024 --intermediate 1024 --experts 8 --top_k 2"
    (case,) = parse_command(f"routed_moe {sizes} --quantization {weights}")
    return entry_for(file.kernel, adapters()[file.engine].space("routed_moe", kind, case))


def meaning(file: ConfigFile, config: Config) -> Config:
    """Returns a shipped config as it runs. vLLM's MoE shortens a K tile that is longer than a block of scales."""
    kept = {key: value for key, value in config.items() if NEUTRAL.get(key) != value}
    if file.engine == "vllm" and file.kernel != "block_fp8" and file.block_shape and "BLOCK_SIZE_K" in kept:
        kept["BLOCK_SIZE_K"] = min(kept["BLOCK_SIZE_K"], file.block_shape[1])
    return kept


def proposed(folder: Path, file: ConfigFile, tokens: int) -> list[Config]:
    """Returns the file's part of the shipped configs that a default search tries, whatever the times are."""

    def ranked(wanted: ConfigFile) -> list[Config]:
        return shipped_starts([folder], wanted, tokens, gpu_named(file.device_name).kind)

    if file.kernel != "moe_down":
        return from_shipped(ranked(file))
    pairs = from_shipped(ranked(replace(file, kernel="moe", name=file.layer_name)), ranked(file))
    return [entry_for("moe_down", pair) for pair in pairs]


def commonest(files: Iterable[ShippedFile], is_product: bool, kind: str) -> list[Config]:
    """Returns the configs that are most often in a vendor's files of a kernel, at any size and token count."""
    counts = Counter(
        json.dumps(meaning(file.named, config), sort_keys=True)
        for file in files
        if (file.named.kernel == "block_fp8") == is_product and gpu_of(file).kind == kind
        for config in file.entries.values()
    )
    return [json.loads(text) for text, _ in counts.most_common(SHIPPED_STARTS)]


def chance(space: Space, wanted: Config) -> float:
    """Returns the probability that as many distinct random configs as there are starts include the wanted values."""
    if not all(value in space.get(key, ()) for key, value in wanted.items()):
        return 0.0
    size = math.prod(map(len, space.values()))
    others = size - math.prod(len(values) for key, values in space.items() if key not in wanted)
    return 1 - math.comb(others, SHIPPED_STARTS) / math.comb(size, SHIPPED_STARTS)


def hits(wanted: Sequence[ShippedFile], rest: Sequence[ShippedFile]) -> Counter:
    """Counts the wanted entries, and those that each method finds, when only the `rest` are installed."""
    found: Counter = Counter()
    common = [commonest(rest, is_product, gpu_of(wanted[0]).kind) for is_product in (False, True)]
    with tempfile.TemporaryDirectory() as scratch:
        for number, file in enumerate(rest):
            (folder := Path(scratch, str(number))).mkdir()
            (folder / file.path.name).symlink_to(file.path)
        for file in wanted:
            space = space_of(file.named)
            for tokens, shipped in file.entries.items():
                config = meaning(file.named, shipped)
                lists = proposed(Path(scratch), file.named, tokens), common[file.named.kernel == "block_fp8"]
                for method, configs in zip(METHODS, lists, strict=False):
                    found[method, "exact"] += config in configs
                    found[method, "tiles"] += tiles_of(config) in map(tiles_of, configs)
                tiles = {key: value for key, value in config.items() if key.startswith("BLOCK_SIZE")}
                found["random", "exact"] += chance(space, config)
                found["random", "tiles"] += chance(space, tiles)
                found["entries"] += 1
    return found


def is_same_model(gpu: Gpu, other: Gpu) -> bool:
    return gpu.model == other.model


def may_be_same_chip(gpu: Gpu, other: Gpu) -> bool:
    """A name such as `AMD_Radeon_Graphics` does not tell its chip."""
    return gpu.family == other.family or (gpu.kind == other.kind and other.generation is None)


def without(
    files: Sequence[ShippedFile], gpu: Gpu, is_alike: Callable[[Gpu, Gpu], bool]
) -> list[ShippedFile]:
    """Leaves out some GPUs' files, and their copies under other names, which would be found at no merit."""
    contents = [file.entries for file in files if is_alike(gpu, gpu_of(file))]
    return [file for file in files if file.entries not in contents]


def hits_by_gpu(files: Sequence[ShippedFile]) -> Iterator[tuple[str, str, Counter]]:
    """Yields each model of GPU that has enough files, what was left out, and the counts."""
    by_model = defaultdict(list)
    for file in files:
        if space_of(file.named) and gpu_of(file).generation is not None:
            by_model[gpu_of(file).model].append(file)
    for model, own in sorted(by_model.items()):
        if len(own) >= LEAST_FILES:
            for left_out, is_alike in (("GPU", is_same_model), ("family", may_be_same_chip)):
                yield model, left_out, hits(own, without(files, gpu_of(own[0]), is_alike))


def print_hits(name: str, left_out: str, found: Counter) -> None:
    shares = (
        f"{method} {found[method, 'exact'] / found['entries']:5.1%} / {found[method, 'tiles'] / found['entries']:5.1%}"
        for method in METHODS
    )
    print(f"{name:<24}{left_out:>6} left out, {found['entries']:>6,} entries:", *shares, sep="  ", flush=True)


def starts(packages: dict[str, Path], figures: Figures) -> None:
    print(f"Shipped configs that are among {SHIPPED_STARTS} proposals, exactly / in their tiles")
    totals = defaultdict(Counter)
    for engine, package in packages.items():
        for model, left_out, found in hits_by_gpu(shipped_files(str(package), engine)):
            print_hits(f"{SERVING_ENGINES[engine]}, {model}", left_out, found)
            totals["Developed on" if model in DEVELOPED_ON else "Other GPUs", left_out].update(found)
    for (name, left_out), found in sorted(totals.items()):
        print_hits(name, left_out, found)


def planted_microseconds(_: ConfigFile, tokens: int, config: Config) -> float | str:
    """Returns a time that grows with the distance from a best config, and is rough. Huge tiles cannot launch."""
    best = {
        "BLOCK_SIZE_M": min(128, max(16, tokens // 8)),
        "BLOCK_SIZE_N": 128,
        "BLOCK_SIZE_K": 64,
        "num_stages": 4,
    }
    total = 0.0
    for entry in (entry_for("moe", config), entry_for("moe_down", config)):
        m, n, k = tiles_of(entry)
        if 2 * (m + n) * k * entry.get("num_stages", 3) > 227 << 10:
            return "unsupported"
        distance = sum(abs(math.log2(entry.get(key, value) / value)) for key, value in best.items())
        roughness = zlib.crc32(repr((tokens, sorted(entry.items()))).encode()) / 2**32
        total += (50 + tokens) * (1 + 0.15 * distance + 0.05 * roughness)
    return total


def layer_trials(engine: str, package: Path, folder: Path, figures: Figures) -> None:
    """Runs the real default search of one layer, on a slot that answers with planted times."""
    kernels = ("moe", "moe_down") if engine == "sglang" else ("moe",)
    names = [
        file_name(engine, kernel, E=96, N=640, device_name="NVIDIA_H100_80GB_HBM3") for kernel in kernels
    ]
    configs = f"/site-packages/{engine}/configs" + "/triton_3_9_0" * (engine == "sglang")
    warning = f"{WARNINGS[engine]} Performance might be sub-optimal! Config file not found at {configs}"
    (log := folder / "server.log").write_text("".join(f"{warning}/{name}\n" for name in names))
    (model := folder / "config.json").write_text(
        json.dumps(LAYER | {"model_type": "qwen3_moe", "dtype": "bfloat16"})
    )
    installed = Installation(
        version="1", triton_version="3.9.0", package=str(package), shipped_folder=str(package)
    )
    tried = defaultdict(dict)

    def microseconds(file: ConfigFile, tokens: int, config: Config) -> float | str:
        tried[tokens][json.dumps(config, sort_keys=True)] = config
        return planted_microseconds(file, tokens, config)

    server = PlantedServer(microseconds, installation=lambda _: installed)
    server.tune(log, model, folder / "results")
    title = SERVING_ENGINES[engine]
    figures.at_most(f"{title}: trials of one layer", sum(map(len, tried.values())), MOST_TRIALS)
    figures.note("  entrants of all races, with the incumbents and confirmations", len(server.launched))
    # This ties the shares of `starts` to what the search really does.
    first = parse_name(names[0], engine)
    were_tried = [
        start in (entry_for("moe", config) for config in tried[tokens].values())
        for tokens in TOKEN_COUNTS
        for start in proposed(package, first, tokens)
    ]
    figures.at_least("  shipped starts that it tried", sum(were_tried), SHIPPED_STARTS * len(TOKEN_COUNTS))


def trials(packages: dict[str, Path], figures: Figures) -> None:
    for engine, package in packages.items():
        with tempfile.TemporaryDirectory() as scratch:
            layer_trials(engine, package, Path(scratch), figures)


def main() -> None:
    parts = {part.__name__: part for part in (starts, trials)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folders", nargs="+", type=Path, help="a serving engine's package, or a folder that holds it"
    )
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    packages = {}
    for folder in map(Path.resolve, arguments.folders):
        inside = [folder / engine for engine in SERVING_ENGINES if (folder / engine).is_dir()]
        for package in inside or [folder]:
            if package.name not in SERVING_ENGINES or not shipped_files(str(package), package.name):
                parser.error(f"{folder} holds no config files of vLLM or SGLang")
            packages[package.name] = package
    with Figures() as figures:
        for name, part in parts.items():
            if arguments.only in (None, name):
                part(packages, figures)


if __name__ == "__main__":
    main()
