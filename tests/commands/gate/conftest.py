import shutil

import pytest

from tests.simulated_nights import Machine, gemms


@pytest.fixture(scope="session")
def first_night(tmp_path_factory):
    machine = Machine(tmp_path_factory.mktemp("first"), gemms(12), seed=1)
    assert machine.night().ok
    return machine.results


@pytest.fixture
def machine(tmp_path, first_night):
    """Twelve cases, with their baseline set by night-1."""
    machine = Machine(tmp_path, gemms(12))
    shutil.copytree(first_night, machine.results)
    machine.nights = 1
    return machine
