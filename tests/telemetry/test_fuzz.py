"""A short, seeded run of benchmarks/fuzz.py."""

import random

import pytest

from benchmarks.fuzz_targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_mutated_input_does_not_crash(name, tmp_path):
    target, iteration_count = TARGETS[name](tmp_path), 100
    accepted_count = sum(target.run_iteration(random.Random(step)) for step in range(iteration_count))
    assert 0 < accepted_count <= iteration_count * target.inputs_per_iteration
