"""Work that is shared among the cores."""

import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import copy_context
from time import sleep

import pytest

from voltfold.models.threads import (
    ABANDONED,
    MOST_CORES,
    core_count,
    halted_if_abandoned,
    on_all_cores,
)


def test_results_keep_their_order_also_when_nested():
    table = on_all_cores(lambda a: on_all_cores(lambda b: a * b, range(30)), range(30))
    assert table == [[a * b for b in range(30)] for a in range(30)]


@pytest.mark.parametrize("bad", [0, 1, 99])
def test_an_error_reaches_the_caller(bad):
    with pytest.raises(ZeroDivisionError):
        on_all_cores(lambda item: 1 / (item - bad), range(100))


def test_a_caller_does_not_wait_for_anothers_items():
    release, taken = threading.Event(), threading.Semaphore(0)
    with ThreadPoolExecutor(1) as other:
        slow = other.submit(
            on_all_cores, lambda _: taken.release() or release.wait(120), range(999)
        )
        for _ in range(core_count()):
            assert taken.acquire(timeout=120)
        assert on_all_cores(abs, [-1, -2]) == [1, 2]
        assert not slow.done()
        release.set()


def test_abandoned_work_stops():
    done, context = [], copy_context()
    context.run(ABANDONED.set, lambda: bool(done))
    with pytest.raises(CancelledError):
        context.run(on_all_cores, done.append, range(10_000))
    assert len(done) <= core_count()


def test_work_that_is_held_to_one_core_stays_on_the_callers_thread():
    context = copy_context()
    context.run(MOST_CORES.set, 1)
    threads = context.run(on_all_cores, lambda _: sleep(0.001) or threading.get_ident(), range(20))
    assert set(threads) == {threading.get_ident()}


def test_no_halt_comes_after_the_run_has_ended():
    asked, leaving, events = threading.Event(), threading.Event(), []

    def abandoned_just_too_late():
        if threading.current_thread().name != "halting":
            return False
        asked.set()
        leaving.wait(120)
        sleep(0.01)  # in which the run would end, were it not held
        return True

    def run():
        ABANDONED.set(abandoned_just_too_late)
        with halted_if_abandoned(lambda: events.append("halted")):
            assert asked.wait(120)
            leaving.set()
        events.append("ended")

    copy_context().run(run)
    assert events[0] == "halted"
    assert events[-1] == "ended"


def test_a_halt_that_is_slow_and_then_fails_affects_no_other_run(caplog):
    halting, other_ended, halted = threading.Event(), threading.Event(), threading.Event()

    def slow_and_failing():
        halting.set()
        assert other_ended.wait(120)
        raise RuntimeError("the driver is gone")

    def abandoned_run(halt, until):
        ABANDONED.set(lambda: True)
        with pytest.raises(CancelledError), halted_if_abandoned(halt):
            assert until.wait(120)

    with ThreadPoolExecutor(1) as thread:
        first = thread.submit(abandoned_run, slow_and_failing, halting)
        assert halting.wait(120)
        with halted_if_abandoned(halted.set):
            pass
        other_ended.set()
        first.result()
    copy_context().run(abandoned_run, halted.set, halted)
    assert "the driver is gone" in caplog.text
