"""A one-node Apache Kafka: in Docker where an engine answers, otherwise on Java from Maven's jars."""

import base64
import contextlib
import shutil
import subprocess
import uuid
from pathlib import Path

from tests.services import CACHE, find_free_port, is_listening, wait_until

JARS = CACHE / "kafka"
PARTITIONS = 4
_TRANSACTION_LOG = "replication.factor", "min.isr", "num.partitions"


def fetch_jars():
    if JARS.exists():
        return
    staging_directory = CACHE / f"kafka-{uuid.uuid4().hex}"
    pom = Path(__file__).with_name("kafka-pom.xml")
    command = [
        "mvn",
        "-q",
        "-B",
        "-f",
        pom,
        "dependency:copy-dependencies",
        f"-DoutputDirectory={staging_directory}",
    ]
    subprocess.run(command, check=True)
    with contextlib.suppress(OSError):  # another worker has already installed it
        staging_directory.rename(JARS)


def is_docker_available():
    return (
        bool(shutil.which("docker"))
        and not subprocess.run(["docker", "info"], capture_output=True).returncode
    )


class LocalBroker:
    """A broker with the properties `settings`. Its data in `directory` survives a restart."""

    def __init__(
        self, directory, settings=(), heap="400m", secure_port=None, quick_start=True, cluster_member=None
    ):
        """With `cluster_member`, another `LocalBroker`, this is the second broker of its cluster."""
        fetch_jars()
        self.port, controller = find_free_port(), find_free_port()
        self.address = f"127.0.0.1:{self.port}"
        self._directory, self._process = Path(directory), None
        secure = f",SECURE://127.0.0.1:{secure_port}" if secure_port else ""
        properties = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@127.0.0.1:{controller}",
            "listeners": f"CLIENT://{self.address},CONTROLLER://127.0.0.1:{controller}{secure}",
            "listener.security.protocol.map": "CLIENT:PLAINTEXT,CONTROLLER:PLAINTEXT,SECURE:SASL_SSL",
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "CLIENT",
            "log.dirs": self._directory / "data",
            "log.retention.ms": -1,  # the recording is older than any default
            "log.cleaner.dedupe.buffer.size": 2**23,
            "num.partitions": PARTITIONS,
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            **{f"transaction.state.log.{name}": 1 for name in _TRANSACTION_LOG},
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 500,
            **dict(settings),
        }
        self._voters = properties["controller.quorum.voters"]
        self._cluster_id = base64.urlsafe_b64encode(b"\x01" + uuid.uuid4().bytes[1:]).decode().rstrip("=")
        if cluster_member:
            self._cluster_id = cluster_member._cluster_id
            properties |= {"process.roles": "broker", "node.id": 2, "listeners": f"CLIENT://{self.address}"}
            properties["controller.quorum.voters"] = cluster_member._voters
        self._config_path = self._directory / "server.properties"
        self._config_path.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        compiler = ["-XX:TieredStopAtLevel=1"] if quick_start else []
        self._java_command = ["java", f"-Xmx{heap}", "-XX:+UseSerialGC", *compiler, "-cp", f"{JARS}/*"]
        format_arguments = [
            "kafka.tools.StorageTool",
            "format",
            "-t",
            self._cluster_id,
            "-c",
            self._config_path,
        ]
        subprocess.run([*self._java_command, *format_arguments], check=True, capture_output=True)

    def start(self):
        log = self._directory / "broker.log"
        with log.open("w") as output:
            self._process = subprocess.Popen(
                [*self._java_command, "kafka.Kafka", self._config_path], stdout=output, stderr=output
            )
        wait_until(
            lambda: self._process.poll() is not None or "Kafka Server started" in log.read_text(), "Kafka"
        )
        assert is_listening(self.port), log.read_text()[-4000:]

    def stop(self):
        self._process.kill()
        self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()


@contextlib.contextmanager
def run_broker(directory):
    """Yield the address of a broker that runs until the block exits."""
    if not is_docker_available():
        with LocalBroker(directory) as broker:
            yield broker.address
        return
    from testcontainers.community.kafka import KafkaContainer

    container = KafkaContainer().with_kraft()
    settings = {"NUM_PARTITIONS": PARTITIONS, "LOG_RETENTION_MS": -1, "GROUP_MIN_SESSION_TIMEOUT_MS": 1000}
    for name, value in settings.items():
        container.with_env(f"KAFKA_{name}", str(value))
    with container:
        yield container.get_bootstrap_server()
