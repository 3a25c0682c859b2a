import random
from types import SimpleNamespace

import pytest

from farm.engine.queue import BATCH_SECONDS, MAX_LOSSES, JobQueue


def jobs(costs, generation=0):
    return [
        SimpleNamespace(id=f"{generation}/{n}", cost=cost, generation=generation)
        for n, cost in enumerate(costs)
    ]


def drained(queue, slots):
    batches = []
    while queue:
        batches.append(queue.take(slots))
    return batches


@pytest.mark.parametrize("seed", range(20))
def test_every_job_is_in_exactly_one_short_batch_of_one_generation(seed):
    rng = random.Random(seed)
    given = [job for each in range(3) for job in jobs([rng.lognormvariate(-3, 2) for _ in range(200)], each)]
    first, *batches = drained(JobQueue(rng.sample(given, len(given))), rng.randint(1, 8))
    assert first == [min(given[:200], key=lambda job: job.cost)]
    rest = [job for batch in batches for job in batch]
    assert rest == sorted(
        (job for job in given if job not in first), key=lambda job: (job.generation, -job.cost)
    )
    for batch in batches:
        assert len({job.generation for job in batch}) == 1
        assert len(batch) == 1 or sum(job.cost for job in batch) <= BATCH_SECONDS


def test_batches_grow_on_a_device_that_beats_the_estimates():
    queue = JobQueue(jobs([0.5] * 5000))
    queue.take(1)
    assert len(queue.take(1)) == 2
    for _ in range(12):
        batch = queue.take(1)
        queue.observe(batch, 0.01 * len(batch))
    assert 90 <= len(queue.take(1)) <= 100


def test_jobs_of_a_lost_slot_run_alone_and_are_given_up_in_the_end():
    queue = JobQueue(jobs([0.25] * 100))
    queue.take(1)
    lost = queue.take(1)
    assert len(lost) == 4
    for _ in range(MAX_LOSSES - 1):
        assert queue.put_back_after_loss(lost) == []
        assert [queue.take(1) for _ in lost] == [[job] for job in lost]
    assert queue.put_back_after_loss(lost) == lost and len(queue) == 95
