"""Peer statistics against a plain implementation."""

import numpy as np
import pytest

from stream_explainer.detection.references.peers import summarize_peers


@pytest.mark.parametrize("seed", range(5))
def test_summary_matches_plain_implementation(seed):
    rng = np.random.default_rng(seed)
    jobs = rng.permutation(np.repeat(np.arange(1, 9), [1, 2, 3, 3, 4, 5, 8, 33]))
    segments = rng.integers(0, 9, (len(jobs), 3, 4)).astype(np.float32)
    segments[rng.random(segments.shape) < 0.15] = np.nan
    summary = summarize_peers(segments, jobs)
    for row, *cell in np.argwhere(np.isfinite(segments)):
        levels = segments[:, *cell]
        is_member = (jobs == jobs[row]) & np.isfinite(levels)
        ordered, others = np.sort(levels[is_member]), levels[is_member & (np.arange(len(jobs)) != row)]
        actual = [statistic[row, *cell] for statistic in (summary.median, summary.lower, summary.upper)]
        if len(ordered) < 3:
            assert np.isnan(actual).all()
            continue
        outer = (len(ordered) + 1) // 3
        assert actual == [np.median(others), ordered[outer], ordered[-1 - outer]]
        assert summary.others_total[row, *cell] == others.sum()
