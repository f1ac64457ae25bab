"""The controller's queue and the client's gate, on a clock that jumps to the next timer."""

import asyncio
import itertools
import selectors
import time
from collections import Counter
from functools import partial

import pytest
from structlog.testing import capture_logs

from escadre.kube import turns
from escadre.kube.controller import Blocked, Controller, Retry
from escadre.kube.errors import Conflict, KubeError
from escadre.kube.request_limiter import RequestLimiter
from escadre.objects import Key


class JumpingSelector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        self.now += timeout
        return []


def simulate(story):
    selector = JumpingSelector()
    loop = asyncio.SelectorEventLoop(selector)
    loop.time = lambda: selector.now
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        return runner.run(story())


def reconciled(arrange, work=None, *, seconds=100, workers=1):
    """The (time, key) of each reconcile within `seconds`."""
    calls = []

    async def story():
        async def reconcile(key):
            calls.append((round(asyncio.get_running_loop().time(), 3), key))
            if work:
                await work(controller, key, len(calls))

        controller = Controller("test", reconcile, workers=workers)
        arrange(controller)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(controller.run(), seconds)

    simulate(story)
    return calls


def failing(error, *, except_on=()):
    async def work(controller, key, call):
        if call not in except_on:
            raise error
        controller.add_after(key, 100)

    return work


def test_keys_run_once_by_priority_then_arrival():
    def arrange(controller):
        for key, priority in [("low", -1), ("a", 0), ("b", 0), ("c", 0), ("a", 0), ("c", 5), ("c", -3)]:
            controller.add(key, priority=priority)
        assert controller.depth == 4

    assert [key for _, key in reconciled(arrange)] == ["c", "a", "b", "low"]


def test_a_key_added_while_it_runs_waits_and_runs_once_more():
    async def work(controller, key, call):
        if call == 1:
            for added in ("a", "a", "b"):
                controller.add(added)
        await asyncio.sleep(1)

    assert reconciled(lambda controller: controller.add("a"), work, workers=4) == [(0, "a"), (0, "b"), (1, "a")]


def test_a_key_has_one_timer_and_the_earliest_wins():
    assert reconciled(lambda controller: [controller.add_after("a", delay) for delay in (9, 3, 5)]) == [(3, "a")]


def test_back_off_doubles_to_its_cap_and_success_resets_it():
    calls = reconciled(lambda controller: controller.add("a"), failing(Retry(), except_on=[16]), seconds=201.1)
    gaps = [later - earlier for (earlier, _), (later, _) in itertools.pairwise(calls)]
    assert gaps[:18] == pytest.approx([0.005 * 2**n for n in range(13)] + [30, 30, 100, 0.005, 0.01], abs=0.002)


def test_after_their_first_retry_many_failing_keys_share_one_rate():
    calls = reconciled(lambda controller: [controller.add(key) for key in range(200)], failing(Retry()), seconds=5)
    assert len(calls) - 2 * 200 == pytest.approx(100 + 5 * 10, abs=2)


def crowd(controller, count=400):
    for number in range(count):
        controller.add(Key("crowd", str(number)))


def times_of(key, calls):
    return [when for when, each in calls if each == key]


@pytest.mark.parametrize(("namespace", "prompt_retries"), [("crowd", 1), ("other", 8)])
def test_a_fresh_keys_retries_do_not_wait_behind_lasting_failures(namespace, prompt_retries):
    fresh = Key(namespace, "fresh")

    def arrange(controller):
        crowd(controller)
        controller.add_after(fresh, 10)

    times = times_of(fresh, reconciled(arrange, failing(Retry())))
    assert times[prompt_retries] == pytest.approx(10 + 0.005 * (2**prompt_retries - 1))


def test_a_blocked_key_runs_again_only_when_it_is_added():
    def arrange(controller):
        controller.add("a")
        controller.add_after("a", 70)

    assert reconciled(arrange, failing(Blocked())) == [(0, "a"), (70, "a")]


def test_namespaces_take_turns():
    def arrange(controller):
        crowd(controller, 3)
        controller.add(Key("other", "a"))
        controller.add(Key("other", "b"))

    assert [key.name for _, key in reconciled(arrange)] == ["0", "a", "1", "b", "2"]


def test_a_key_that_needs_many_passes_of_the_loop_does_not_wait_for_anothers_backlog():
    other, done = Key("other", "a"), []

    async def work(controller, key, call):
        for _ in range(20 if key == other else 0):
            await asyncio.sleep(0)
        done.append(key)

    def arrange(controller):
        crowd(controller)
        controller.add(other)

    reconciled(arrange, work, workers=16)
    assert done.index(other) < 30


def test_one_namespace_cannot_hold_every_worker_even_at_a_higher_priority():
    other = Key("other", "a")

    def arrange(controller):
        crowd(controller)
        controller.add_after(other, 1, priority=-1)

    calls = reconciled(arrange, lambda *_: asyncio.sleep(60), seconds=50, workers=4)
    assert (len(calls), times_of(other, calls)) == (5, [1])


@pytest.mark.parametrize(
    ("alone", "stall", "starts"), [(True, 2, [0, 1.5, 4]), (False, 0.2, [0, 0, 1.5, 4]), (False, 2, [0, 0, 5, 10])]
)
def test_a_namespace_that_stalls_the_loop_rests_and_for_longer_beside_others(monkeypatch, alone, stall, starts):
    other, cpu = Key("other", "a"), [0.0]
    monkeypatch.setattr(time, "thread_time", lambda: cpu[0])

    async def work(controller, key, call):
        cpu[0] += 0 if key == other else stall

    def arrange(controller):
        crowd(controller, 3)
        if not alone:
            controller.add(other)

    assert [when for when, _ in reconciled(arrange, work, workers=4)] == starts


@pytest.mark.parametrize(
    ("error", "seconds", "levels"),
    [
        (KubeError("down"), 100, ["warning"]),
        (ZeroDivisionError(), 100, ["error"]),
        (asyncio.CancelledError(), 100, ["error"]),
        (Retry(KubeError("shown")), 100, []),
        (Conflict(409, "Conflict", "stale"), 1, []),
        (Conflict(409, "Conflict", "stale"), 100, ["warning"]),
    ],
)
def test_a_repeating_failure_is_logged_at_most_once(error, seconds, levels):
    with capture_logs() as logs:
        assert len(reconciled(lambda controller: controller.add("a"), failing(error), seconds=seconds)) > 5
    assert [entry["log_level"] for entry in logs] == levels


@pytest.mark.parametrize("slots", [1, 8])
def test_background_requests_yield_without_starving_and_cancelled_ones_leak_nothing(slots):
    async def story():
        gate, order, inside = RequestLimiter(slots), [], set()

        async def request(background):
            await gate.enter(background)
            order.append(background)
            inside.add(asyncio.current_task())
            try:
                assert len(inside) <= slots
                await asyncio.sleep(1)
            finally:
                inside.remove(asyncio.current_task())
                gate.leave(background)

        tasks = [asyncio.create_task(request(number >= 100)) for number in range(200)]
        await asyncio.sleep(0.5)
        assert gate.backlog == 100
        for task in tasks[::10]:
            task.cancel()
        await asyncio.gather(*(task for number, task in enumerate(tasks) if number % 10))
        assert 3 <= sum(order[:80]) <= 5
        assert gate.backlog == 0
        async with asyncio.timeout(1.5):
            await asyncio.gather(*(request(True) for _ in range(slots)))

    simulate(story)


def test_an_urgent_key_does_not_wait_for_the_routine_keys_of_other_controllers():
    async def story():
        done = []

        async def reconcile(key):
            for _ in range(20 if key == "urgent" else 0):
                await asyncio.sleep(0)
            done.append(key)

        controllers = [Controller("member", reconcile) for _ in range(50)]
        for controller in controllers:
            for number in range(20):
                controller.add(number, priority=-1)
        controllers[0].add("urgent")
        tasks = [asyncio.create_task(controller.run()) for controller in controllers]
        while len(done) < 1001:
            await asyncio.sleep(0)
        for task in tasks:
            task.cancel()
        assert done.index("urgent") < 50

    simulate(story)


@pytest.mark.parametrize("edited", ["new", 0])
def test_routine_keys_that_wait_for_their_turn_hold_neither_a_worker_nor_themselves(edited):
    async def edit(controller):
        with turns.urgent():
            turns.charge(1)
            for number in range(5):
                controller.add(number, priority=-1)
            await asyncio.sleep(0.1)
            controller.add(edited)
            await asyncio.sleep(10)

    tasks = []
    calls = reconciled(lambda controller: tasks.append(asyncio.create_task(edit(controller))))
    assert calls[0] == (0.1, edited)
    assert calls[1:] == [(1, number) for number in range(5) if number != edited]


@pytest.mark.parametrize(
    ("spent", "urgent_for", "paused"),
    [(0.05, 0, 0), (0.05, 0.1, 0.1), (0.05, 60, 0.2), (5, 60, 1), (0, 60, 0)],
)
def test_costly_routine_work_gives_way_to_urgent_work_for_a_bounded_time(spent, urgent_for, paused):
    async def hurry():
        with turns.urgent():
            await asyncio.sleep(urgent_for)

    async def story():
        task = asyncio.create_task(hurry())
        await asyncio.sleep(0)
        turns.charge(spent)
        await turns.routine_turn()
        task.cancel()
        return asyncio.get_running_loop().time()

    assert simulate(story) == pytest.approx(paused)


def busy_queues(seconds_by_queue, keys):
    """For each queue of 8 workers, the time at which each of its keys starts."""
    starts = [[] for _ in seconds_by_queue]

    async def story():
        async def reconcile(number, key):
            starts[number].append(round(asyncio.get_running_loop().time()))
            await asyncio.sleep(seconds_by_queue[number])

        queues = [Controller("work", partial(reconcile, number), workers=8) for number in range(len(starts))]
        for queue, key in itertools.product(queues, range(keys)):
            queue.add(key)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(queue.run() for queue in queues)), 100)

    simulate(story)
    return starts


@pytest.mark.parametrize("members", [1, 16])
def test_a_few_busy_members_use_all_their_workers(members):
    assert busy_queues([1] * members, 16) == [[0] * 8 + [1] * 8] * members


def test_a_hundred_busy_members_use_few_workers_each_and_all_finish():
    starts = busy_queues([1] * 100, 16)
    assert all(len(each) == 16 for each in starts)
    assert max(Counter(itertools.chain(*starts)).values()) <= turns.CROWD + 100 * turns.WORKERS_IN_A_CROWD < 100 * 8


def test_members_that_hang_never_stop_another():
    assert busy_queues([1000] * 40 + [1], 8)[-1] == [0, 0, 1, 1, 2, 2, 3, 3]


def test_keys_that_hang_hold_up_no_other_once_the_crowd_has_gone():
    first, second, *rest = busy_queues([1] * 40 + [1000], 8)[-1]
    assert (first, second) == (0, 0) and len(rest) == 6 and 0 < min(rest) <= max(rest) < 5


def test_in_a_crowd_an_edit_does_not_wait_for_retries_that_hang():
    def arrange(controller):
        for _ in range(turns.CROWD):
            turns.crowd(controller.name).enter()
        for key in ("retry 1", "retry 2", "retry 3"):
            controller.add(key, priority=-1)
        controller.add_after("edit", 5)

    async def hang(controller, key, call):
        await asyncio.sleep(1000)

    assert reconciled(arrange, hang, workers=8) == [(0, "retry 1"), (0, "retry 2"), (5, "edit")]
