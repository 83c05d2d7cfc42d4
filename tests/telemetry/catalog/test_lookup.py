import re

import msgspec
import numpy as np
import pytest

from stream_explainer.telemetry.batch import Rows
from stream_explainer.telemetry.catalog.config import MetricsConfig
from stream_explainer.telemetry.catalog.lookup import find_capacity_index, get_metric_unit, load_catalog
from stream_explainer.telemetry.catalog.metric_info import Role
from stream_explainer.telemetry.catalog.metric_kinds import infer_metric_kind
from stream_explainer.telemetry.catalog.rules import load_rules
from stream_explainer.telemetry.catalog.units import CONVERSIONS
from tests.services import ROOT

CATALOG = load_catalog()

# A name without a sampler is a column of a plain table.
NAMES_BY_ROLE = {
    "cpu_busy": """user::procstat per_core_user.max::procstat usage_user#cpu-total::cpu CPU_ALL_User% %user
        node_cpu_seconds_total#user.cpu.max::metrics cpu_util CPUUtilization cpu_pct cpu busy_pct
        cpu0_user""",
    "cpu_system": "sys::procstat system#cpu::procstat2 %system cpu_sys",
    "cpu_idle": "idle::procstat node_cpu_seconds_total#idle.cpu3::metrics cpu_idle %idle",
    "io_wait": "iowait::procstat CPU_ALL_Wait% %iowait io_wait_pct",
    "run_queue": """runnable::loadavg load1::system node_load1::metrics PROC_Runnable cpu_load load_avg
        runq-sz""",
    "process_creation": """processes::procstat processes_forked::kernel node_forks_total::metrics PROC_fork
        forks""",
    "memory_anonymous": """AnonPages::meminfo Active_anon_::meminfo node_memory_AnonPages_bytes::metrics
        rss_mb""",
    "memory_used": "used::mem memory_used mem_used MemoryUsage used_ram_gb kbmemused value#node::mem_used",
    "memory_available": "MemAvailable::meminfo available::mem mem_avail",
    "memory_free": "MemFree::meminfo nr_free_pages::kernel_vmstat MEM_memfree free_memory MemFree",
    "cache": "Cached::meminfo cached::mem node_memory_Cached_bytes::metrics MEM_cached page_cache mem_cached",
    "memory_kernel": "SUnreclaim::meminfo Mlocked::meminfo nr_bounce::vmstat",
    "swapping": "pswpout::vmstat out::swap VM_pswpin swap_in",
    "oom_kills": "oom_kill::vmstat node_vmstat_oom_kill::metrics oom_events",
    "disk_writes": """sect_written#sda::procdiskstats sect_written_rate_sda::procdiskstats DISKWRITE_sda
        write_bytes.sum#fs::lustre_client node_disk_written_bytes_total#sda::metrics disk_write_mb""",
    "disk_reads": "read_bytes#sda::diskio pgpgin::vmstat disk_read_bytes",
    "network_traffic": """rx_bytes#eth0::procnetdev2 port_xmit_data#mlx5_0.1::ibmad bytes_sent#ib0::net
        NET_em1-read-KB/s net_rx_bytes rxkB/s ib_xmit""",
    "temperature": """cpu1_temp CPU2Temp temperature_c exhaust_temp gpu_temp#0::dcgm
        DCGM_FI_DEV_GPU_TEMP#0::metrics value#cpu1_temp.degrees_c::ipmi_sensor""",
    "inlet_temperature": """inlet_temp AmbientTemp ipmi_temperature_celsius#4.Inlet::metrics
        reading_celsius#Intake::redfish_thermal_temperatures""",
    "fan": """fan1 fan2b FAN_3_RPM fan_speed node_hwmon_fan_rpm#chip.fan1::metrics
        reading_rpm#0::redfish_thermal_fans""",
    "power": """power rapl_power pwr_w watts energy_j power_draw#0::nvidia_smi
        node_rapl_package_joules_total::metrics""",
    "clock": "clock cpu_freq_mhz DCGM_FI_DEV_SM_CLOCK#0::metrics",
    "throttling": "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS#0::metrics node_cpu_core_throttles_total#0.0::metrics",
    "progress": "flops_any flops_dp gflops ipc mem_bw",
    "gpu_busy": "DCGM_FI_DEV_GPU_UTIL#0::metrics nv_util gpu0_util",
    "gpu_memory_used": "memory_used#0::nvidia_smi gpu_mem_used gpu1_memory_mb",
    "errors": """symbol_error#mlx5_0.1::ibmad rx_errs#eth0::procnetdev2 mc0_ue_count::edac fault_code
        ecc_errors
        DCGM_FI_DEV_XID_ERRORS#0::metrics node_infiniband_link_downed_total#mlx5_0.1::metrics""",
    "corrected_errors": "mc0_csrow1_ce_count::edac node_edac_correctable_errors_total#0::metrics",
    "core_count": "cores_up::procstat n_cpus::system CPU_ALL_CPUs ncpus cores",
    "total_memory": "MemTotal::meminfo total::mem MEM_memtotal mem_total total_memory_gb",
    "gpu_count": "DCGM_FI_DEV_COUNT::metrics num_gpus",
    "link_speed": "speed#eth0::net node_network_speed_bytes#eth0::metrics link_mbps link_speed",
    "uptime": "uptime::system uptime_seconds",
    None: """served power_limit temp_threshold read_latency clock_offset psu_voltage memory_rss::procstat
        temp_files""",
}


def describe_column(name, kind=None):
    return CATALOG.describe_metric(name if "::" in name else f"{name}::table", kind)


def build_site_catalog(**section):
    return load_catalog(msgspec.convert(section, MetricsConfig))


@pytest.mark.parametrize("role", NAMES_BY_ROLE)
def test_roles(role):
    names = NAMES_BY_ROLE[role].split()
    assert {name: describe_column(name).role for name in names} == dict.fromkeys(names, role)
    assert [name for name in names if describe_column(name).exclusion_reason] == []


@pytest.mark.parametrize(
    ("name", "kind", "value", "base_unit", "base_value", "text"),
    [
        ("user::procstat", "counter", 250, "cores", 2.5, "250% of a core"),
        ("time_user#cpu-total::cpu", "counter", 2.5, "cores", 2.5, "250% of a core"),
        ("usage_idle#cpu-total::cpu", "gauge", 25, "fraction", 0.25, "25%"),
        ("used::mem", "gauge", 2**30, "B", 2**30, "1 GiB"),
        ("nr_free_pages::kernel_vmstat", "gauge", 2, "B", 8192, "2 pages"),
        ("io_time#sda::diskio", "counter", 500, "fraction", 0.5, "500 ms/s"),
        ("port_xmit_data#mlx5_0.1::ibmad", "counter", 256, "B/s", 1024, "1 KiB/s"),
        ("port_xmit_packets_rate::ibmad", "gauge", 7, "packets/s", 7, "7 packets/s"),
        ("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION#0::metrics", "counter", 3e5, "W", 300, "300 W"),
        ("NET_ib0-read-KB/s", "gauge", 2048, "B/s", 2**21, "2 MiB/s"),
        ("mem_used_gb", "gauge", 3, "B", 3 * 2**30, "3 GiB"),
        ("cpu_freq_mhz", "gauge", 2400, "Hz", 2.4e9, "2.4 GHz"),
        ("CPU1_Temp_C", "gauge", 61, "degC", 61, "61 °C"),
        ("cpu1_temp", "gauge", 61, "degC", 61, "61"),  # an assumed unit does not appear in events
        ("memory_used", "gauge", 17, "", 17, "17"),
    ],
)
def test_units(name, kind, value, base_unit, base_value, text):
    info = describe_column(name, kind)
    assert (info.base_unit, value * info.scale) == (base_unit, pytest.approx(base_value))
    assert info.unit.format_value(value) == text
    assert info.is_unit_assumed == (name in ("cpu1_temp", "nr_free_pages::kernel_vmstat"))


def test_device_families():
    expected_families = [
        ["cpu1_temp", "cpu2_temp"],
        ["fan1a", "fan2a"],
        ["fan1b", "fan2b"],
        ["rx_bytes#eth0::procnetdev2", "rx_bytes#eth1::procnetdev2"],
        ["rx_bytes#lo::procnetdev2"],
        ["sect_read_sda::procdiskstats", "sect_read_sdb::procdiskstats"],
        ["gpu_temp#0::dcgm", "gpu_temp#1::dcgm"],
        ["load1"],
        ["load5"],
    ]
    families = {}
    for names in expected_families:
        for name in names:
            families.setdefault(describe_column(name).family, []).append(name)
    assert list(families.values()) == expected_families
    assert [describe_column(name).device for name in ("fan2b", "gpu_temp#1::dcgm", "load5")] == ["2", "1", ""]


def test_capacities():
    expected = {
        "AnonPages::meminfo": "MemTotal::meminfo",
        "nr_anon_pages::vmstat": "total::mem",
        "user::procstat": "cores_up::procstat",
        "runnable::loadavg": "cores_up::procstat",
        "memory_used#1::nvidia_smi": "memory_total#1::nvidia_smi",
        "bytes_sent#eth0::net": "speed#eth0::net",
        "bytes_sent#ib0::net": None,
        "mem_used::table": "mem_total::table",
        "mem_used::other": None,
    }
    names = ["total::mem", "memory_total#0::nvidia_smi", *expected, *filter(None, expected.values())]
    infos = [describe_column(name) for name in names]
    indices = {name: find_capacity_index(infos, names.index(name)) for name in expected}
    assert {name: None if index is None else names[index] for name, index in indices.items()} == expected
    assert [describe_column(name).capacity for name in ("per_core_user.max::procstat", "cpu_pct")] == [1, 1]


def test_exclusions():
    excluded = """go_goroutines go_memstats_alloc_bytes process_cpu_seconds_total scrape_duration_seconds up
        node_scrape_collector_success#cpu promhttp_metric_handler_requests_total#200 node_uname_info
        node_boot_time_seconds interval pid job_start::jobinfo disk.byte_read#sda::procdiskstats"""
    retained = "process_count upload_bytes uptime disk.byte_read.rate#sda::procdiskstats"
    assert [name for name in excluded.split() if not describe_column(name).exclusion_reason] == []
    assert [name for name in retained.split() if describe_column(name).exclusion_reason] == []


def test_no_value_markers_become_nan():
    columns = ("gpu_temp#0::dcgm", "", "power_usage#0::dcgm", "x::table")
    values = np.array(
        [[0x7FFFFFFFFFFFFFF0, -1, 2**47, 2**47], [0x7FFFFFF2, 1, 300, -1], [60, 1, 300, 1]], float
    )
    rows = Rows.build_for_node("n1", columns, np.arange(3), np.zeros(3, int), values.copy(), None)
    expected = [[np.nan, -1, np.nan, 2**47], [np.nan, 1, 300, -1], [60, 1, 300, 1]]
    np.testing.assert_array_equal(CATALOG.mask_sentinel_values(rows).values, expected)
    np.testing.assert_array_equal(rows.values, values)


def test_throttle_mask_ignores_idle_and_power_cap():
    info = describe_column("DCGM_FI_DEV_CLOCK_THROTTLE_REASONS#0::metrics")
    assert (info.kind, info.harmful_bits & 0x05, info.harmful_bits & 0x48) == ("bit_mask", 0, 0x48)


def test_topic_pattern():
    topics = [
        "vmstat_36fb676",
        "meminfo",
        "ibmad_0a1b2c3",
        "pdu.a_1234567",
        "vmstat_old",
        "explained-anomalies",
    ]
    pattern = build_site_catalog(samplers=["pdu.a"]).topic_pattern
    assert [topic for topic in topics if re.fullmatch(pattern, topic)] == topics[:4]


def test_site_definitions_override_fields():
    catalog = build_site_catalog(
        definitions={
            "memory_used": {"unit": "GB", "capacity": 192},
            "e_*::pdu": {"kind": "counter", "role": "power", "unit": "Wh", "no_value": [-1, [9e9, 1e10]]},
        },
        exclude=["*#lo", "go_threads"],
        include=["go_*"],
    )
    memory = catalog.describe_metric("memory_used::table")
    assert (memory.role, memory.scale, memory.capacity) == (Role.MEMORY_USED, 2**30, 192 * 2**30)
    assert str(get_metric_unit("memory_used::table", "gauge", catalog)) == "GB"
    energy = catalog.describe_metric("e_in#3::pdu")
    assert (energy.base_unit, energy.no_value_ranges) == ("W", ((-1, -1), (9e9, 1e10)))
    assert infer_metric_kind("e_in#3::pdu", 50, 50, {}, catalog) == "counter"
    names = ["rx_bytes#lo::procnetdev2", "go_threads::metrics", "go_goroutines::metrics"]
    assert [bool(catalog.describe_metric(name).exclusion_reason) for name in names] == [True, True, False]


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ({"unit": "furlong"}, "unit must be one of"),
        ({"role": "heat"}, "heat"),
        ({"no_value": [[2, 1]]}, "range"),
    ],
)
def test_invalid_definition_is_rejected(definition, message):
    with pytest.raises(msgspec.ValidationError, match=message):
        build_site_catalog(definitions={"x": definition})


@pytest.mark.parametrize(
    "name", ["", "::", "#::", "x", "value::", "a\nb::meminfo", ".max::", "温度::t", "_rate::t"]
)
def test_degenerate_names_are_described(name):
    assert CATALOG.describe_metric(name).name == name


def test_catalog_files_are_valid():
    rules = load_rules()
    for rule in rules.source_rules + rules.plain_rules:
        for pattern in (
            rule.sampler,
            rule.prefix + rule.name + rule.suffix,
            rule.device,
            rule.without,
            *rule.words,
        ):
            re.compile(pattern)
        assert bool(rule.name) != bool(rule.words)
        assert rule.assumed_unit in ("", *CONVERSIONS)


def test_roles_and_units_are_documented():
    page = (ROOT / "docs/catalog.md").read_text()
    assert [name for name in (*Role, *CONVERSIONS) if f"`{name}`" not in page] == []
