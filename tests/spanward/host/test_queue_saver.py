"""The schedule, against a model of the broker of two nodes."""

from itertools import pairwise

import pytest

from spanward.host.queue_saver import LOOK_S, Schedule

DAY_S, MB = 86400, 1e6
NODES_BYTES_PER_S, MOST_BYTES = 4000, 250 * MB
IDLE_BYTES = 16_000  # what the agent has yet to commit
EXTRA_BYTES = 30_000  # what ext4 adds to a save
SITE = frozenset({"old-bridge"})


def saves(is_running, seconds, taken_bytes_per_s=400_000):
    """The time and size of each."""
    schedule, queued, found = Schedule(0, 0), 0, [(0, 0)]
    for now_s in range(0, seconds, int(LOOK_S)):
        running = SITE if is_running(now_s) else frozenset()
        queued += LOOK_S * (NODES_BYTES_PER_S - len(running) * taken_bytes_per_s)
        queued = min(max(queued, IDLE_BYTES), MOST_BYTES)
        if schedule.is_due(now_s, SITE, running, found[-1][1]):
            found.append((now_s, queued))
    return found


def written_mb(found):
    return sum(size + EXTRA_BYTES for _, size in found) / MB


def test_a_day_with_a_restart_costs_a_few_megabytes():
    assert written_mb(saves(lambda now_s: not 3600 <= now_s < 3660, DAY_S)) < 10


def test_a_short_stop_is_saved_but_for_its_last_fifth():
    times_s = [now_s - 3600 for now_s, _ in saves(lambda now_s: now_s < 3600, 3600 + 150) if now_s >= 3600]
    assert times_s[0] <= LOOK_S
    assert times_s[-1] >= 120
    assert all(later - earlier <= LOOK_S + later / 5 for earlier, later in pairwise(times_s))


@pytest.mark.parametrize("is_running", [lambda _: False, lambda now_s: now_s % 20 < 5], ids=["stopped", "crashing"])
def test_a_week_without_an_agent_stays_near_the_budget(is_running):
    assert written_mb(saves(is_running, 7 * DAY_S, taken_bytes_per_s=0)) / 7 < 250


def test_a_long_queue_is_replaced_on_disk_soon_after_the_agent_has_taken_it():
    found = saves(lambda now_s: now_s > DAY_S, DAY_S + 1800)
    assert max(size for _, size in found) > 50 * MB
    assert found[-1][1] == IDLE_BYTES
    assert written_mb([save for save in found if save[0] > DAY_S]) < 10
