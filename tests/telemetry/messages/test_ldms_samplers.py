"""The column names of LDMS's samplers and of the decompositions in its manual."""

import json
import re

import pytest

from tests.telemetry.files.table_writers import read_text
from tests.telemetry.messages.message_writers import T, decode_values, encode_avro_message

# Each sampler's two rows of one instant, which differ in the device, and the metrics that they hold.
DEVICES = {
    "slingshot_metrics": (
        [{"nics.name": name, "nics.ixe_rx_tcp_pkt": 5} for name in ("cxi0", "cxi1")],
        {"ixe_rx_tcp_pkt#cxi0", "ixe_rx_tcp_pkt#cxi1"},
    ),
    "ibmad_records_sampler": (
        [{"ib_nics.ca_name": "mlx5_0", "ib_nics.port": port, "ib_nics.port_rcv_data": 5} for port in (1, 2)],
        {"port_rcv_data#mlx5_0.1", "port_rcv_data#mlx5_0.2"},
    ),
    "ibmad_sampler": (
        [{"ca_name": "mlx5_0", "port": port, "port_rcv_data": 5} for port in (1, 2)],
        {"port_rcv_data#mlx5_0.1", "port_rcv_data#mlx5_0.2"},
    ),
    "dcgm": ([{"gpu_id": gpu, "gpu_temp": 5} for gpu in (0, 1)], {"gpu_temp#0", "gpu_temp#1"}),
    "procnet": (
        [{"device": name, "rx_bytes": 5} for name in ("lo", "eth0")],
        {"rx_bytes#lo", "rx_bytes#eth0"},
    ),
}


def decode_as_json(sampler, rows, directory):
    values = (json.dumps({"timestamp": T, "component_id": 1} | row).encode() for row in rows)
    return decode_values("ldms-json", *values, topic=f"{sampler}_36fb676")


def decode_as_avro(sampler, rows, directory):
    rows = [{re.sub(r"\W", "_", name): value for name, value in row.items()} for row in rows]
    rows = [{"timestamp": T * 1000, "component_id": 1} | row for row in rows]
    types = {name: "string" if isinstance(value, str) else "long" for name, value in rows[0].items()}
    return decode_values("ldms-avro", *(encode_avro_message(types, row) for row in rows), topic=sampler)


def decode_as_csv(sampler, rows, directory):
    lines = [f"#Time,Time_usec,component_id,{','.join(rows[0])}"]
    lines += [f"{T}.000000,0,1,{','.join(map(str, row.values()))}" for row in rows]
    return read_text(directory, "\n".join([*lines, ""]), f"{sampler}_36fb676.{T}")


@pytest.mark.parametrize("decode_rows", [decode_as_json, decode_as_avro, decode_as_csv])
@pytest.mark.parametrize("sampler", DEVICES)
def test_per_device_metrics(sampler, decode_rows, tmp_path):
    rows, metrics = DEVICES[sampler]
    assert decode_rows(sampler, rows, tmp_path).readings == {
        ("node01", 0, f"{name}::{sampler}"): 5 for name in metrics
    }


def test_documented_decomposition_columns():
    row = {"ts": T, "comp_id": 1, "M_uid": 0, "netdev.name": "lo", "netdev.rx_bytes": 5}
    named = row | {"prdcr": "cn02", "inst": "cn02/net"}
    result = decode_values(
        "ldms-json", *(json.dumps(message).encode() for message in (row, named)), topic="net"
    )
    assert result.readings == {(node, 0, "rx_bytes#lo::net"): 5 for node in ("node01", "cn02")}


def test_long_table_with_device_column(tmp_path):
    result = read_text(tmp_path, f"time,node,device,metric,value\n{T},cn01,a100,watts,5\n")
    assert result.readings == {("cn01", 0, "watts::mem"): 5}
