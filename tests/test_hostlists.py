import re

import pytest
from ClusterShell.NodeSet import NodeSet
from hypothesis import given
from hypothesis import strategies as st

from stream_explainer.errors import UserError
from stream_explainer.hostlists import NodePattern, fold_hostnames

HOSTS = st.sets(
    st.builds(
        lambda prefix, number, width, suffix: prefix + str(number).zfill(width) * bool(width) + suffix,
        st.sampled_from(["cn", "r1n", "gpu-"]),
        st.integers(0, 12) | st.integers(97, 102),
        st.integers(0, 3),
        st.sampled_from(["", "-ib"]),
    ),
    min_size=1,
    max_size=60,
)


@pytest.mark.parametrize(
    ("text", "matching_host", "other_host"),
    [
        ("cn[001-512]", "cn512", "cn5120"),
        ("cn[1-4]!cn2", "cn3", "cn2"),
        ("[1-40],login?", "17", "login10"),
        ("r[1-2]n[01-02].hpc", "r2n01.hpc", "r2n01xhpc"),
    ],
)
def test_pattern_matches_complete_hostname(text, matching_host, other_host):
    assert matching_host in NodePattern(text)
    assert other_host not in NodePattern(text)


@pytest.mark.parametrize("text", ["cn[1-", "cn[a-c]", "cn[1-99999999999]", "a[1-999]b[1-999]c[1-999]"])
def test_invalid_or_oversized_pattern_is_rejected(text):
    with pytest.raises(UserError, match="node pattern"):
        NodePattern(text)


@given(HOSTS)
def test_fold_round_trips_through_clustershell(hosts):
    assert set(NodeSet(fold_hostnames(hosts, max_length=10_000))) == hosts


@given(HOSTS, st.integers(1, 60))
def test_truncated_list_counts_omitted_hosts(hosts, max_length):
    host_list, omitted_count = re.fullmatch(
        r"(.*?)(?: and (\d+) more)?", fold_hostnames(hosts, max_length)
    ).groups()
    assert set(NodeSet(host_list)) <= hosts
    assert len(NodeSet(host_list)) + int(omitted_count or 0) == len(hosts)


def test_fold_merges_ranges_and_bounds_length():
    assert fold_hostnames(f"cn{number:03d}" for number in range(1, 513)) == "cn[001-512]"
    assert fold_hostnames(map(str, range(1, 101))) == "[1-100]"
    assert len(fold_hostnames(f"nid{number:06d}" for number in range(0, 100_000, 2))) < 330
    assert len(fold_hostnames(f"x{number}c0" for number in range(10_000))) < 500
