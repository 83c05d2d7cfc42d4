"""The installed daemon with no model, on a real broker."""

from tests.chaos import run_chaos_without_model
from tests.lab import LAB_DIRECTORY


def test_killed_daemon_without_model_matches_replay(site):
    actual, expected = run_chaos_without_model(site, LAB_DIRECTORY / "csv", kills=3, seed=0)
    assert {event["node"] for event in expected} >= {"node02", "node16"}
    assert actual == expected
