"""A vendor's search needs a GPU, and `farm tune` says so before it measures anything."""

import functools

import pytest

from farm.commands.tuning_run import tune_lists
from farm.core.config import resolve
from farm.core.errors import FarmError
from tests.plain_cluster import PlainCluster, PlantedSlot


@pytest.mark.parametrize(
    ("line", "kernel"), [("hipblaslt-bench -m 8 -n 8 -k 8", "tunableop"), ("conv -n 1 -F 1", "search")]
)
def test_it_is_refused_and_leaves_no_run(tmp_path, line, kernel):
    cluster = PlainCluster(
        lambda: PlantedSlot(lambda job, kind: pytest.fail("a job ran"), target="cpu:x", threads=1)
    )
    flags = {"knob": [f"kernel={kernel}"], "results": str(tmp_path / "results"), "name": "vendor"}
    with pytest.raises(FarmError, match=f"kernel={kernel} is a vendor's search, which needs a GPU"):
        tune_lists(line, functools.partial(resolve, None, flags), None, cluster.connect)
    assert not (tmp_path / "results/vendor").exists()
