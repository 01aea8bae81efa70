import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from carina.schedule.allocation import allocate, live_slabs

touch = st.tuples(st.integers(0, 11), st.integers(0, 15), st.integers(0, 6), st.integers(1, 6))


def place(touches, alignments=None, **options):
    """From rows of (item, time, low, high)."""
    rows = np.array([(item, time, 1, low, high) for item, time, low, high in touches], np.int64)
    sizes = np.zeros(rows[:, 0].max() + 1, np.int64)
    np.maximum.at(sizes, rows[:, 0], rows[:, 4])
    alignments = np.full(len(sizes), 16, np.int64) if alignments is None else alignments[: len(sizes)]
    return allocate(live_slabs(rows), sizes, alignments, 0, 1_000_000, **options)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(touch, min_size=1, max_size=40), st.lists(st.sampled_from([16, 16, 64]), min_size=12, max_size=12))
def test_no_byte_is_shared_between_its_first_and_last_touch(touches, alignments):
    touches = [(item, time, 20 * low, 20 * (low + size)) for item, time, low, size in touches]
    found = place(touches, np.array(alignments, np.int64))
    lives = {}
    for item, time, low, high in touches:
        assert found.addresses[item] % alignments[item] == 0
        assert found.addresses[item] >= 0 and found.addresses[item] + high <= found.size_bytes
        for byte in range(low, high, 4):
            lives.setdefault((item, byte), []).append(time)
    owners = {}
    for (item, byte), times in lives.items():
        for time in range(min(times), max(times) + 1):
            assert owners.setdefault((found.addresses[item] + byte, time), item) == item
    assert found.size_bytes >= found.bound_bytes


def test_an_output_follows_its_input_through_the_same_memory():
    rows = range(10)
    touches = [(0, 0, 0, 1600), (1, 11, 0, 1600)]
    touches += [(item, 1 + row, 160 * row, 160 * row + 160) for row in rows for item in (0, 1)]
    found = place(touches)
    assert found.size_bytes == found.bound_bytes == 1760
    assert found.addresses.tolist() == [160, 0]


def test_the_search_reaches_the_bound_where_largest_first_does_not():
    spans = [(0, 1, 640), (1, 2, 320), (2, 3, 480), (3, 4, 480), (4, 5, 320), (5, 6, 640), (6, 7, 320)]
    found = place([(item, time, 0, size) for item, (*times, size) in enumerate(spans) for time in times])
    assert found.size_bytes == found.bound_bytes == 960


def test_items_that_may_overlap_do_so_at_one_end_only():
    touches = [(0, 0, 0, 800), (1, 0, 0, 480)]
    assert place(touches).size_bytes == 1280
    assert place(touches, overlaps=[(0, 1, 320)]).size_bytes == 960


def test_thousands_of_items_that_are_live_together_are_kept_apart():
    count = 2500
    touches = [(item, time, 0, 40) for item in range(count) for time in (item, count)]
    touches += [(count + time, time, 0, 100) for time in range(count)]
    alignments = np.resize(np.array([16, 16, 64], np.int64), 2 * count)
    found = place(touches, alignments)
    assert not (found.addresses % alignments).any()
    kept = found.addresses[:count]
    assert np.diff(np.sort(kept)).min() >= 40 and kept.max() + 40 <= found.size_bytes <= 64 * count + 128
    for time, address in enumerate(found.addresses[count:]):
        assert ((kept[: time + 1] + 40 <= address) | (kept[: time + 1] >= address + 100)).all()
