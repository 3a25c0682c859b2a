"""Regenerates workloads/models/ from one training step of each model.

python examples/models/make_workloads.py [MODEL...]
"""

import argparse
from pathlib import Path

from llama_block import llama_block
from mobilenet_v2 import mobilenet_v2
from resnet50 import resnet50
from unet3d import unet3d
from vit import vit

from farm import capture

FACTORIES = {each.__name__: each for each in (resnet50, mobilenet_v2, vit, llama_block, unet3d)}
FOLDER = Path(__file__).resolve().parents[2] / "workloads" / "models"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(FACTORIES), help=", ".join(FACTORIES))
    names = parser.parse_args().models
    if unknown := set(names) - set(FACTORIES):
        parser.error(f"unknown model {min(unknown)}; choose from {', '.join(FACTORIES)}")
    for name in names:
        model, inputs = FACTORIES[name]()
        result = capture(model, *inputs)
        title = f"# One float32 training step of examples/models/{name}.py on input {list(inputs[0].shape)}\n"
        (FOLDER / f"{name}.txt").write_text(title + str(result), encoding="utf-8")
        print(f"{name}: {len(result.commands)} commands")


if __name__ == "__main__":
    main()
