"""Long runs that must give exactly the events of a replay."""

import signal
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.cluster.feed import train_default_model
from benchmarks.cluster.measures import create_deployment
from stream_explainer.detection.model import Model
from tests.chaos import run_chaos, run_chaos_without_model
from tests.cluster import select_final_events, select_interval, simulate_cluster
from tests.recording import SHARED, START, replay_events, write_capture
from tests.services import wait_until


def _format_comparison(actual, expected):
    differing = {event["id"] for event in actual if event not in expected} | {
        event["id"] for event in expected if event not in actual
    }
    return f"{len(actual):,} events against {len(expected):,}: " + (
        "identical" if actual == expected else f"{len(differing)} DIFFER"
    )


def check_chaos(nodes=100, kills=50, broker_restarts=5):
    """Feed `nodes` nodes through `kills` daemon kills and `broker_restarts` broker restarts."""
    with tempfile.TemporaryDirectory() as name:
        train_default_model(None, "recording").save(model := Path(name, "model.sem"))
        actual, expected = run_chaos(Path(name), model, nodes, 600, kills, broker_restarts, seed=0)
    print(
        f"chaos on {nodes} nodes, {kills} kills, {broker_restarts} broker restarts: "
        f"{_format_comparison(actual, expected)}"
    )


def check_chaos_without_model(kills=20):
    """Feed the 16-node lab recording to a daemon with no model, through `kills` kills."""
    with create_deployment() as (site, _):
        actual, expected = run_chaos_without_model(site, SHARED / "lab/test/csv", kills, seed=0)
    print(f"chaos with no model, {kills} kills: {_format_comparison(actual, expected)}")


def check_scale_out(nodes, seconds, live):
    """Run two `rekey` instances and three daemons, and replace one of each after a third of `seconds`."""
    with create_deployment() as (site, _):
        records = simulate_cluster(nodes, seconds)
        expected = select_final_events(
            replay_events(Model.load(site.model_path), write_capture(site.directory / "capture", records)),
            seconds,
        )
        rekey = {"topic": f"by-node-{site.suffix}", "partitions": 6}
        settings = {"rekey": rekey, "kafka": {"session_timeout_seconds": 10, "commit_interval_seconds": 5}}
        site.create_topics({record["topic"] for record in records})
        if not live:
            for first in range(0, seconds, 60):
                site.send_records(select_interval(records, first, first + 60))
        forwarders = [site.start_daemon(command="rekey", **settings) for _ in range(2)]
        daemons = [site.start_daemon(**settings) for _ in range(3)]
        for process in forwarders + daemons:
            process.wait_until_ready()

        def replace_members():
            for command, process in (("rekey", forwarders[0]), ("run", daemons[0])):
                process.stop(signal.SIGKILL)
                site.start_daemon(command=command, **settings)

        if live:
            started_at, by_second = time.monotonic(), {}
            for record in records:
                by_second.setdefault(record["timestamp_ms"] // 1000 - START, []).append(record)
            for second, second_records in by_second.items():
                time.sleep(max(0, started_at + second - time.monotonic()))
                site.send_records(second_records)
                if second == seconds // 3:
                    replace_members()
        else:
            wait_until(
                lambda: daemons[1].sum_metric("clock_timestamp_seconds") > START + seconds / 3, "a third", 900
            )
            replace_members()
        with suppress(TimeoutError):
            wait_until(
                lambda: (
                    time.sleep(3) or len(select_final_events(site.read_events(), seconds)) >= len(expected)
                ),
                "the events",
                300,
            )
        mode = "live" if live else "backlog"
        print(
            f"scale-out on {nodes} nodes, {seconds} s, {mode}: "
            f"{_format_comparison(select_final_events(site.read_events(), seconds), expected)}"
        )
