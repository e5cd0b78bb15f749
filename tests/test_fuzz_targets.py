"""The fuzzer's targets hold on their own starting inputs, so the harness cannot rot between runs."""

import pytest

from fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_target_holds_on_its_seeds(name):
    seeds = list(TARGETS[name].seeds())
    assert seeds
    for seed in seeds:
        TARGETS[name].run(seed)
