import pytest

from tests.command_line import ROOT, wait_until
from tests.local_cluster import local_cluster


@pytest.fixture(scope="module")
def head():
    with local_cluster() as started:
        yield started


@pytest.fixture
def cluster(head, monkeypatch, tmp_path):
    """A head with no workers yet. Nodes that a test adds are gone for the next."""
    monkeypatch.setenv("FAULT_FOLDER", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    yield head
    for node in head.nodes:
        head.kill_node(node)
    wait_until(lambda: head.live_node_count() == 1)
