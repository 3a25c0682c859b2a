import pytest

from farm.inputs.reader import read_workload


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Reads text or bytes as a file of the given name."""
    monkeypatch.chdir(tmp_path)

    def read(content, name="list.txt", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_workload([name], **options)

    return read
