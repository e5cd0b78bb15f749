from benchmarks.peers import Result
from benchmarks.throughput import is_right


def test_a_run_of_ours_that_lost_the_calls_input_is_rejected():
    expected = Result("Hi", {"a": 1})
    for name in ("turnloom", "turnloom, async"):
        assert is_right(name, expected, expected) and not is_right(name, Result("Hi"), expected)
    assert is_right("by hand", Result("Hi"), expected)
    assert not is_right("official SDK", Result("Hi", {"a": 2}), expected)
