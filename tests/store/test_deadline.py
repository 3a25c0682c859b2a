import threading

import pytest

from farm.store.location import within


def test_a_store_that_never_answers_is_given_up_on():
    answer = threading.Event()
    with pytest.raises(TimeoutError):
        within(0.01, answer.wait)
    answer.set()


def test_results_and_errors_come_through():
    assert within(60, lambda: 7) == 7
    with pytest.raises(ZeroDivisionError):
        within(60, lambda: 1 / 0)
