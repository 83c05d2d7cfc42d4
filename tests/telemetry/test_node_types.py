from hypothesis import given
from hypothesis import strategies as st

from stream_explainer.telemetry.node_types import (
    Hardware,
    NodeAttributes,
    find_closest_type,
    group_nodes_by_type,
)

DEFAULT_SAMPLERS = frozenset({"meminfo", "procstat", "vmstat"})


def build_node(cores=128, memory_gib=256, samplers=DEFAULT_SAMPLERS):
    return NodeAttributes(Hardware(cores, memory_gib * 2**20), frozenset(samplers))


def group_node_kinds(**counts):
    """Return the keys of `counts`, whose values are (node count, attributes), in each group."""
    nodes = {
        f"{kind}-{index}": attributes
        for kind, (count, attributes) in counts.items()
        for index in range(count)
    }
    return [sorted({name.partition("-")[0] for name in names}) for _, names in group_nodes_by_type(nodes)]


def test_hardware_tolerance():
    groups = group_node_kinds(
        usual=(9, build_node()),
        dimm=(1, build_node(memory_gib=240)),
        core=(1, build_node(127)),
        fat=(3, build_node(memory_gib=1024)),
        old=(2, build_node(96)),
    )
    assert groups == [["core", "dimm", "usual"], ["fat"], ["old"]]


def test_extra_sampler_defines_type():
    groups = group_node_kinds(
        usual=(100, build_node()),
        gpu=(4, build_node(samplers=DEFAULT_SAMPLERS | {"dcgm"})),
        broken=(3, build_node(samplers=DEFAULT_SAMPLERS - {"vmstat"})),
    )
    assert groups == [["broken", "usual"], ["gpu"]]


def test_commonly_missing_sampler_defines_type():
    assert group_node_kinds(
        gpu=(30, build_node(samplers=DEFAULT_SAMPLERS | {"dcgm"})), usual=(10, build_node())
    ) == [["gpu"], ["usual"]]


def test_ambiguous_node_has_no_type():
    no_memory = build_node(memory_gib=0, samplers={"procstat"})
    assert group_node_kinds(usual=(3, build_node()), quiet=(1, no_memory)) == [["quiet", "usual"]]
    assert group_node_kinds(
        usual=(3, build_node()), fat=(2, build_node(memory_gib=1024)), quiet=(1, no_memory)
    ) == [["usual"], ["fat"]]
    assert find_closest_type(no_memory, [build_node(64), build_node(memory_gib=1024)]) == 1


def test_disjoint_samplers_define_types():
    assert group_node_kinds(usual=(3, build_node()), switch=(1, build_node(0, 0, {"ports"}))) == [
        ["usual"],
        ["switch"],
    ]


@given(
    st.lists(
        st.builds(
            build_node,
            st.sampled_from([0, 36, 40, 48, 64]),
            st.sampled_from([0, 190, 192, 256]),
            st.sets(st.sampled_from("abc"), min_size=1),
        ),
        max_size=12,
    )
)
def test_grouping_is_order_invariant(nodes):
    nodes_by_name = {f"n{index}": attributes for index, attributes in enumerate(nodes)}
    groups = group_nodes_by_type(nodes_by_name)
    assert groups == group_nodes_by_type(dict(reversed(nodes_by_name.items())))
    members = [name for _, names in groups for name in names]
    assert len(members) == len(set(members))
    assert all(
        nodes_by_name[name].hardware.is_compatible_with(node_type.hardware)
        for node_type, names in groups
        for name in names
    )
