"""Parts are merged while a run goes on, and nothing is deleted until its rows are counted elsewhere."""

import itertools
import os
import threading
from pathlib import Path

import pyarrow as pa
import pytest

from farm.core.errors import FarmError
from farm.store.runs import compacting
from farm.store.runs.layout import part_location
from farm.store.runs.reading import open_run, read_rows
from farm.store.runs.schema import encode_part
from farm.store.runs.tables import with_shared_nulls
from tests.simulated_store import SimulatedStore, VirtualTime
from tests.store.writers import add, wait_for_merging, writing

FINISHED = ["results.parquet", "run.json"]


def files(run):
    return sorted(str(file.relative_to(run.path)) for file in Path(run.path).rglob("*") if file.is_file())


def positions(table):
    return table["position"].to_pylist()


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(compacting, "time", clock := VirtualTime())
    return clock


def test_parts_are_merged_as_the_run_goes_and_every_reader_finds_their_rows(store):
    with writing(run := store.location()) as writer:
        batches = [add(writer, 0, 1, status="crash"), add(writer, 1)]
        lost = writer.next_batch()
        batches += [add(writer, position) for position in range(2, 7)]
        wait_for_merging(writer)
        assert len((run / "merged").names()) == 2
        assert (run / "parts").names() == [part_location(run, batches[-1]).name]
        for rows in (read_rows(run), writer.run.rows()):
            assert rows["status"].to_pylist() == ["crash"] + ["ok"] * 6
        assert positions(writer.read_batches([lost, *batches[2:]], ["position"])) == [2, 3, 4, 5, 6]
        assert positions(writer.read_batches([], ["position"])) == []
        live = read_rows(run)
        writer.finish()
    assert files(run) == FINISHED and read_rows(run).equals(live)


def test_a_merge_that_waits_for_the_store_does_not_hold_up_the_writer(store):
    is_free = threading.Event()
    store.before = lambda method, path: method == "PUT" and "/merged/" in path and is_free.wait()
    with writing(store.location()) as writer:
        for position in range(9):
            add(writer, position)
        assert positions(writer.run.rows()) == list(range(9))
        is_free.set()
        writer.finish()


@pytest.mark.parametrize("finishes", [False, True])
def test_a_reader_misses_nothing_whenever_the_writer_moves_the_rows(store, finishes, monkeypatch):
    monkeypatch.setattr("farm.store.location.Location.calls_at_once", 1)
    for step in itertools.count():
        view, requests, has_moved = SimulatedStore(store.folder), itertools.count(), []
        with writing(store.location(str(step))) as writer:
            for position in range(5):
                add(writer, position)
            wait_for_merging(writer)

            def move(*_, step=step, requests=requests, writer=writer, has_moved=has_moved):
                if next(requests) == step:
                    has_moved.append(add(writer, 5))
                    wait_for_merging(writer)
                    if finishes:
                        writer.finish()

            view.before = move
            assert positions(read_rows(view.location(str(step)))) in ([*range(5)], [*range(6)])
        if not has_moved:
            break
    assert step > 8


class Killed(BaseException):
    pass


def test_a_kill_at_any_write_or_delete_loses_and_doubles_nothing(store):
    for step in itertools.count():
        dying, changes, stored = SimulatedStore(store.folder), itertools.count(), 0

        def die(method, path, step=step, changes=changes):
            if method in ("PUT", "DELETE") and "writer-" not in path and next(changes) >= step:
                raise Killed

        try:
            with writing(dying.location(str(step))) as writer:
                dying.before = die
                for stored in range(4):
                    wait_for_merging(writer)
                    add(writer, stored)
                stored = 4
                writer.finish()
            break
        except Killed:
            pass
        run = store.location(str(step))
        assert positions(read_rows(run)) == list(range(stored))
        with writing(run, resume=True) as writer:
            for position in range(stored, 4):
                add(writer, position)
            writer.finish()
        assert positions(read_rows(run)) == [0, 1, 2, 3] and files(run) == FINISHED
    assert (
        step == 12
    )  # Four parts and a merged file are written and deleted; then the results and the manifest.


def test_what_a_listing_hides_is_read_by_its_name(store):
    with writing(run := store.location()) as writer:
        for position in range(4):
            add(writer, position)
        wait_for_merging(writer)
    with writing(run, resume=True) as writer:
        assert len(writer.run.rows(["job"])) == 4  # So these jobs do not run again.
        store.is_listed = lambda path: not path.endswith(".parquet")
        for position in range(4, 8):
            add(writer, position)
        assert positions(writer.run.rows()) == list(range(8))
        writer.finish()
    assert positions(read_rows(run)) == list(range(8))


def test_a_file_that_was_never_seen_is_not_deleted(store):
    with writing(run := store.location()) as writer:
        hidden = [part_location(run, add(writer, position)).path for position in range(2)][1]
    store.is_listed = lambda path: path != hidden
    # The part appears once the results are written, which is just before the parts are deleted.
    store.before = lambda method, path: path.endswith("results.parquet") and method == "PUT" and show()

    def show():
        store.is_listed = lambda path: True

    with writing(run, resume=True) as writer:
        writer.finish()
    assert os.path.exists(hidden) and positions(read_rows(run)) == [0, 1]


def test_a_part_that_shows_late_is_waited_for(store, clock):
    with writing(run := store.location()) as writer:
        late = Path(part_location(run, add(writer, 0)).path)
        away = late.rename(Path(store.folder, "away"))
        add(writer, 1), add(writer, 2)
        wait_for_merging(writer)
        clock.on_sleep = lambda: clock.now >= 60 and away.rename(late)
        writer.finish()
    assert positions(read_rows(run)) == [0, 1, 2] and files(run) == FINISHED


@pytest.mark.parametrize("further", [0, 2], ids=["at-the-end", "while-merging"])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (Path.unlink, "was stored and is now missing; the run is not finished"),
        (lambda part: part.write_bytes(encode_part([])), "was stored with 2 rows and has 0; delete it"),
    ],
)
def test_a_run_with_fewer_rows_than_were_acknowledged_is_not_finished(store, clock, damage, cause, further):
    with writing(run := store.location()) as writer:
        damage(Path(part_location(run, add(writer, 0, 1)).path))
        for position in range(further):
            add(writer, 2 + position)
        wait_for_merging(writer)
        with pytest.raises(FarmError, match=cause):
            writer.finish()
    assert open_run(run).state == "interrupted" and len(read_rows(run)) == further


def test_a_run_that_has_lost_a_part_stops_long_before_its_end(store, clock):
    with writing(run := store.location()) as writer, pytest.raises(FarmError, match="is now missing"):
        os.unlink(part_location(run, add(writer, 0)).path)
        for position in range(1, 8):
            add(writer, position)
            wait_for_merging(writer)
            clock.sleep(60)


@pytest.mark.parametrize("folder", ["merged/", "results.parquet"])
def test_nothing_is_deleted_if_the_store_spoils_the_new_file(store, folder):
    store.before = lambda method, path: method == "GET" and folder in path and os.truncate(path, 100)
    with (
        writing(run := store.location()) as writer,
        pytest.raises(FarmError, match="does not return what was"),
    ):
        for position in range(count := 3 if folder == "merged/" else 2):
            add(writer, position)
        wait_for_merging(writer)
        writer.next_batch()
        writer.finish()
    assert len((run / "parts").names()) == count


def test_with_deletes_denied_a_run_finishes_with_one_warning_and_can_be_resumed(store, caplog):
    def deny(method, path):
        if method == "DELETE":
            raise OSError("AWS Error ACCESS_DENIED during DeleteObject operation")

    store.before = deny
    for count, resume in ((7, False), (8, True)):
        caplog.clear()
        with writing(run := store.location(), resume=resume) as writer:
            for position in range(7 * resume, count):
                add(writer, position)
            writer.finish()
        assert open_run(run).state == "finished" and positions(read_rows(run)) == list(range(count))
        assert caplog.text.count("cannot delete files") == 1


@pytest.mark.parametrize("rows", [0, 5, 16_384, 200_001])
def test_empty_columns_take_no_memory_of_their_own_however_long_the_table_is(rows):
    table = pa.table({name: pa.array([None] * rows, pa.float64()) for name in "abc"})
    shared = with_shared_nulls(table)
    assert shared.equals(table) and shared.get_total_buffer_size() < 200_000
