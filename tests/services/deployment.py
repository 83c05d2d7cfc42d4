"""A deployment for one test: separate topics and a group on a broker, and daemons as subprocesses."""

import json
import signal
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import httpx
import yaml
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import KafkaError
from prometheus_client.parser import text_string_to_metric_families

from stream_explainer.telemetry.name_resolution import parse_sampler_name
from tests.services import find_free_port, wait_until
from tests.services.kafka import PARTITIONS

COMMAND = Path(sys.executable).with_name("stream-explainer")
# Creating a client takes 15 ms of CPU, which is too much for every poll. No connection is reused.
_HTTP_CLIENT = httpx.Client(trust_env=False, timeout=30, limits=httpx.Limits(max_keepalive_connections=0))


class DaemonProcess:
    """Runs `command` with the config `settings` and `options`. Its config and log are in `directory`."""

    def __init__(self, directory, settings, *options, command="run"):
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.config_path = directory / f"config-{self.port}.yaml"
        self.log_path = directory / f"daemon-{self.port}.log"
        http = {"listen": f"127.0.0.1:{self.port}"} | settings.get("http", {})
        self.config_path.write_text(yaml.safe_dump(settings | {"http": http}))
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen([COMMAND, command, "-c", self.config_path, *options], stderr=log)

    def get_response(self, path):
        assert self.process.poll() is None, self.log_path.read_text()
        try:
            return _HTTP_CLIENT.get(self.url + path)
        except httpx.TransportError:
            return httpx.Response(502)

    def wait_until_ready(self):
        wait_until(lambda: self.get_response("/readyz").status_code == 200, "the daemon to be ready")
        return self

    def scrape_samples(self, name):
        """Return the labels and value of sample series of `stream_explainer_<name>`."""
        families = text_string_to_metric_families(self.get_response("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return [
            (sample.labels, sample.value) for sample in samples if sample.name == f"stream_explainer_{name}"
        ]

    def sum_metric(self, name, **labels):
        return sum(value for actual, value in self.scrape_samples(name) if labels.items() <= actual.items())

    def read_log_entries(self):
        return [json.loads(line) for line in self.log_path.read_text().splitlines()]

    def stop(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        return self.process.wait(60)


class DeploymentFixture:
    """Uses the broker at `address`. Topic and group names end in `suffix`, which is random by default."""

    def __init__(self, address, directory, model_path, suffix=None, show_logs=True):
        self._show_logs = show_logs
        self.address, self.directory, self.model_path = address, directory, model_path
        self.suffix = suffix or uuid.uuid4().hex[:7]
        self.group_id, self.output_topic = f"group-{self.suffix}", f"events-{self.suffix}"
        self._admin = KafkaAdminClient(bootstrap_servers=address)
        self._producer = KafkaProducer(bootstrap_servers=address, linger_ms=20, batch_size=2**18)
        self._consumer = KafkaConsumer(
            bootstrap_servers=address, group_id=self.group_id, enable_auto_commit=False
        )
        self._daemons = []

    @property
    def admin(self):
        """The admin client, once it is connected: after a broker restart, it does not wait by itself."""

        def describe_cluster():
            with suppress(KafkaError):
                return self._admin.describe_cluster()

        wait_until(describe_cluster, "the broker")
        return self._admin

    def get_topic_name(self, name):
        """Return this deployment's topic for a sampler, or for a topic of the recording."""
        return f"{parse_sampler_name(name)}_{self.suffix}"

    def create_topics(self, topics, **configs):
        if missing := {self.get_topic_name(name) for name in topics} - set(self.admin.list_topics()):
            spec = {"num_partitions": PARTITIONS, "configs": configs}
            self.admin.create_topics(dict.fromkeys(missing, spec), wait_for_metadata=True)

    def send_records(self, records):
        """Send the records of a capture, with their keys, partitions and timestamps."""
        self.create_topics({record["topic"] for record in records})
        futures = [
            self._producer.send(
                self.get_topic_name(record["topic"]),
                record["value"].encode() if isinstance(record["value"], str) else record["value"],
                key=record["key"] and record["key"].encode(),
                partition=record["partition"],
                timestamp_ms=record["timestamp_ms"],
            )
            for record in records
        ]
        self._producer.flush()
        assert all(future.succeeded() for future in futures)

    def build_config(self, **sections):
        """Return this deployment's config, with the keys of `sections` merged into it."""
        settings = {
            "model": str(self.model_path),
            "kafka": {
                "bootstrap_servers": self.address,
                "group_id": self.group_id,
                "session_timeout_seconds": 4,
                "commit_interval_seconds": 0.5,
            },
            "input": {"start": "earliest", "topics": f"[a-z0-9]+_{self.suffix}"},
            "nodes": {"template": "node{component_id:02d}"},
            "output": {"topic": self.output_topic},
        }
        for name, section in sections.items():
            is_mergeable = isinstance(section, dict) and isinstance(settings.get(name), dict)
            settings[name] = settings[name] | section if is_mergeable else section
        return settings

    def start_daemon(self, *options, command="run", **sections):
        self._daemons.append(
            DaemonProcess(self.directory, self.build_config(**sections), *options, command=command)
        )
        return self._daemons[-1]

    def read_records(self, topic):
        """Return all records that are in `topic` now."""
        partitions = [TopicPartition(topic, index) for index in self._consumer.partitions_for_topic(topic)]
        if not partitions:
            return []
        self._consumer.assign(partitions)
        self._consumer.seek_to_beginning()
        records, end_offsets = [], self._consumer.end_offsets(partitions)
        while any(self._consumer.position(partition) < end for partition, end in end_offsets.items()):
            records += [record for batch in self._consumer.poll(timeout_ms=200).values() for record in batch]
        return records

    def read_events(self):
        """Return the output topic's events by node, deduplicated. A duplicate must equal the original."""
        events = {}
        for record in (
            self.read_records(self.output_topic) if self.output_topic in self._consumer.topics() else []
        ):
            event = json.loads(record.value)
            assert record.key.decode() == event["node"]
            assert events.setdefault(event["id"], event) == event
        return sorted(events.values(), key=lambda event: event["node"])

    def wait_for_events(self, count):
        return wait_until(lambda: len(events := self.read_events()) >= count and events, f"{count} events")

    def fetch_committed_offsets(self, topic):
        partitions = [TopicPartition(self.get_topic_name(topic), index) for index in range(PARTITIONS)]
        return [self._consumer.committed(partition, timeout_ms=10_000) for partition in partitions]

    def close(self):
        for daemon in self._daemons:
            daemon.stop(signal.SIGKILL)
            if self._show_logs:  # pytest shows them if the test has failed
                print(daemon.log_path.read_text()[-6000:])
        self._producer.close(0)
        self._consumer.close()
        if topics := [topic for topic in self.admin.list_topics() if self.suffix in topic]:
            self.admin.delete_topics(topics)
        self._admin.close()
