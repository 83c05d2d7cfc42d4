"""The targets of benchmarks/fuzz.py. Each `run_iteration` returns the number of accepted inputs."""

import gzip
import io
import json
import re
import zipfile
from functools import partial

import numpy as np

from stream_explainer.detection.model import Model
from stream_explainer.errors import UserError
from stream_explainer.explain.model_explainer import ModelExplainer
from stream_explainer.runtime.config import ModelEntry, load_config
from stream_explainer.runtime.config.node_map import read_node_map
from stream_explainer.runtime.files.source import FileSource
from stream_explainer.runtime.model_loader import load_models
from stream_explainer.telemetry.batch import PipelineCounters
from stream_explainer.telemetry.decoder import Decoder
from stream_explainer.telemetry.grid.time_grid import TimeGrid
from stream_explainer.telemetry.input_config import InputLimits
from stream_explainer.telemetry.messages import FORMATS
from stream_explainer.telemetry.schema import Metric, Schema
from stream_explainer.training.labels import read_labels
from stream_explainer.training.train import train_model
from tests.recording import RECORDING_DIRECTORY
from tests.services import ROOT
from tests.telemetry.files import table_writers
from tests.telemetry.messages import message_writers
from tests.telemetry.messages.message_writers import LdmsSample, T, build_batch, build_input_config

SAMPLES = [
    LdmsSample(sampler, T + second, values, component=1 + second % 2, job=7)
    for second in range(4)
    for sampler, values in [
        ("procstat", {"user": 2**63 + second, "load (a,b)": 0.5, "per_core_user": [second, 3]}),
        ("procnetdev2", {"netdev_list.name": "lo", "netdev_list.rx_bytes": 1234 * second}),
    ]
]
SCHEMA = Schema((Metric("user::procstat", "counter"), Metric("rx_bytes#lo::procnetdev2", "counter")))
NUMBERS = [
    *["0", "-1", "1", "-0.0", "1e999", "1e-999", "1e308", "nan", "-inf", "null", "true", "9" * 5000],
    *map(str, [2**31, 2**63 - 1, 2**64, 10**11 - 1, 253402300800]),
    *["1,234", "1.234.567", "1E+11", '"7"', "[]", "{}", "[1,[2]]"],
]
TOKENS = [
    *map(str.encode, [*NUMBERS, *'"\\,;:=#{}[]|*&!- \t\n\r\0\u00b2\u0663\u2028\ufeff\u0130']),
    *b':: "" \\u0000 \\ud800 #Time time node <<: *a &a !!int 01/02/2027'.split(),
    *[b"\xff", b"\x80" * 12, b"\xff" * 9 + b"\x01", b"[" * 3000, b"x" * 300],
]
_NUMBER, _WORD = re.compile(rb"-?[0-9][0-9.]*"), re.compile(rb"[A-Za-z_][A-Za-z_.#]*")


def mutate_bytes(data, rng):
    """Return `data` with one to three mutations, such as a flipped bit or a replaced number or name."""
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 3))):
        offset = rng.randrange(len(data) + 1)
        end = min(len(data), offset + rng.choice((1, 1, 4, 30, 300)))
        number, word = _NUMBER.search(data, offset), _WORD.search(data, offset)
        match rng.randrange(10):
            case 0 if offset < len(data):
                data[offset] ^= 1 << rng.randrange(8)
            case 1:
                data[offset:end] = rng.randbytes(end - offset)
            case 2:
                del data[offset:end]
            case 3:
                del data[offset:]
            case 4:
                data[offset:offset] = data[offset:end] * rng.choice((1, 2, 50))
            case 5 | 6 if number:
                data[number.start() : number.end()] = rng.choice(NUMBERS).encode()
            case 7 if word:
                data[word.start() : word.end()] = rng.choice([b"", rng.choice(_WORD.findall(data))])
            case _:
                data[offset:offset] = rng.choice(TOKENS)
    return bytes(data)


class MessageTarget:
    """Passes mutated and valid messages through the decoder and the grid. No valid one may be rejected."""

    inputs_per_iteration = 20

    def __init__(self, name, directory):
        encode_samples = (
            partial(message_writers.encode_windows, length=3, hop=3)
            if name == "windows"
            else message_writers.WRITERS[name]
        )
        self.valid_messages = list(encode_samples(SAMPLES))
        self.input_config = build_input_config(name, limits=InputLimits(nodes=1000, buffer_mib=64))
        self.decoder, self.grid = (
            Decoder(self.input_config, PipelineCounters()),
            TimeGrid(SCHEMA, self.input_config, PipelineCounters()),
        )

    def run_iteration(self, rng):
        originals = rng.choices(self.valid_messages, k=self.inputs_per_iteration)
        mutated = [(topic, time, mutate_bytes(value, rng)) for topic, time, value in originals]
        batch = build_batch([*self.valid_messages[:2], *mutated, *self.valid_messages[2:4]])
        rows, rejections = self.decoder.decode_batch(batch)
        list(self.grid.add_rows(rows, batch))
        assert {rejection.value for rejection in rejections}.isdisjoint(
            value for *_, value in self.valid_messages
        )
        return len(mutated) - len(rejections)


class AvroSchemaTarget:
    """Decodes valid messages under a mutated schema."""

    inputs_per_iteration = 1

    def __init__(self, directory):
        self.valid_messages = list(message_writers.encode_ldms_avro(SAMPLES[:2]))

    def run_iteration(self, rng):
        message = rng.choice(self.valid_messages)
        schema = mutate_bytes(message_writers.SCHEMAS[int.from_bytes(message[2][1:5])].encode(), rng).decode(
            errors="replace"
        )
        input_config = build_input_config("ldms-avro", lookup_avro_schema=lambda schema_id: schema)
        return not Decoder(input_config, PipelineCounters()).decode_batch(build_batch([message]))[1]


class FileTarget:
    """Calls `read_file` on a file `name` that holds a mutation of one of the results of `build_seeds`."""

    inputs_per_iteration = 1

    def __init__(self, name, build_seeds, read_file, directory):
        self.path, self.read_file = directory / name, read_file
        self.seeds = build_seeds(directory / "seeds")

    def build_content(self, rng):
        return mutate_bytes(rng.choice(self.seeds), rng)

    def run_iteration(self, rng):
        self.path.write_bytes(self.build_content(rng))
        try:
            self.read_file(self.path)
        except UserError:
            return 0
        return self.inputs_per_iteration


class LineTarget(FileTarget):
    """An input is a mutated line. A file has many among valid lines, and sometimes a mutated header."""

    inputs_per_iteration = 20

    def build_content(self, rng):
        lines = rng.choice(self.seeds).splitlines(keepends=True)
        body = [
            mutate_bytes(line, rng) for line in rng.choices(lines[-2:], k=self.inputs_per_iteration)
        ] + lines[-2:] * 10
        rng.shuffle(body)
        header_lines = b"".join(lines[:-2])
        return (mutate_bytes(header_lines, rng) if rng.random() < 0.25 else header_lines) + b"".join(body)


def _read_contents(directory, pattern="*"):
    return [path.read_bytes() for path in sorted(directory.glob(pattern))]


def _build_store_csv_seeds(directory):
    default_seeds = _read_contents(table_writers.write_store_csv(directory, SAMPLES[1::2]))
    return default_seeds + _read_contents(
        table_writers.write_store_csv(directory, SAMPLES, msec=True, ietf=True, userdata=True, packed=True)
    )


def _build_wide_csv_seeds(directory):
    spreadsheet_text = (
        "Rack 3\nnode;date;time;w;r\nn;15 Jan 2027;08:00:00;1,5;1.200\nn;15 Jan 2027;08:00:01;2;3\n"
    )
    return [
        spreadsheet_text.encode(),
        *(table_writers.build_wide_frame(SAMPLES, dates=dates).write_csv().encode() for dates in (0, 1)),
    ]


def _build_parquet_seeds(directory):
    directory.mkdir()
    for compression in ("uncompressed", "zstd"):
        table_writers.build_wide_frame(SAMPLES, dates=True).write_parquet(
            directory / compression, compression=compression
        )
    return _read_contents(directory)


def _build_capture_seeds(directory):
    directory.mkdir()
    return [
        message_writers.write_capture(directory / "c", message_writers.encode_ldms_json(SAMPLES)).read_bytes()
    ]


def _read_telemetry(path):
    decoder = Decoder(build_input_config(), PipelineCounters())
    for batch in FileSource([path]):
        decoder.decode_batch(batch)


def _build_config_seeds(directory):
    uncommented = re.sub(rb"(?m)^# (?=\w+:|  )", b"", (ROOT / "config.yaml").read_bytes())
    return [re.sub(rb"(?m) *#.*|^\n", b"", uncommented) + b"rename: {a: b}\nlimits: {nodes: 5}\n"]


class ModelFileTarget(FileTarget):
    """Mutates the archive, or one member of a valid archive. A model that loads must be usable."""

    def __init__(self, directory):
        self.path = directory / "model.sem"
        csv = RECORDING_DIRECTORY / "test/csv"
        source = FileSource([csv / "loadavg.gz", csv / "procnetdev2.gz"])
        train_model(source, read_labels([RECORDING_DIRECTORY / "test/labels.csv"]), validate=False)[0].save(
            self.path
        )
        self.original_bytes, self.original_model = self.path.read_bytes(), Model.load(self.path)
        with zipfile.ZipFile(self.path) as archive:
            self.members = {name: archive.read(name) for name in archive.namelist()}

    def build_content(self, rng):
        self.is_rebuilt = rng.random() < 0.5
        if not self.is_rebuilt:
            return mutate_bytes(self.original_bytes, rng)
        name = "header.json" if rng.random() < 0.6 else rng.choice(list(self.members))
        member = bytearray(self.members[name])
        if name == "header.json":
            member = (
                json.dumps(_mutate_json(json.loads(member), rng))
                if rng.random() < 0.7
                else mutate_bytes(member, rng)
            )
        elif member:
            offset = rng.randrange(len(member))
            member[offset : offset + 4] = rng.choice([b"\xff" * 4, rng.randbytes(4)])[: len(member) - offset]
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for member_name, data in (self.members | {name: member}).items():
                archive.writestr(member_name, data)
        return content.getvalue()

    def read_file(self, path):
        (assignment,) = load_models([ModelEntry(path=path)])
        model = assignment.model
        assert self.is_rebuilt or model.version == self.original_model.version
        if (
            self.is_rebuilt
            and model.distractors.values.shape[1:] == self.original_model.distractors.values.shape[1:]
        ):
            windows = self.original_model.distractors[:2]
            windows = type(windows)(**vars(windows) | {"values": windows.values * 1000 + 1e9})
            with np.errstate(all="ignore"):
                ModelExplainer(model).explain_window(windows, model.classify_windows(windows), 0)


def _mutate_json(value, rng):
    if isinstance(value, dict | list) and value and rng.random() < 0.9:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = _mutate_json(value[key], rng)
        return value
    return rng.choice([None, -1, 0, 1, 7, 10**9, 2**70, 0.5, "", "healthy", [], {}, [0], [-1, -1], True])


TARGETS = {
    **{name: partial(MessageTarget, name) for name in FORMATS},
    "avro-schema": AvroSchemaTarget,
    "store-csv": partial(LineTarget, "procstat", _build_store_csv_seeds, _read_telemetry),
    "wide-csv": partial(LineTarget, "wide.csv", _build_wide_csv_seeds, _read_telemetry),
    "gzip": partial(
        FileTarget,
        "c.gz",
        lambda directory: [gzip.compress(_build_capture_seeds(directory)[0], mtime=0)],
        _read_telemetry,
    ),
    "parquet": partial(FileTarget, "wide.parquet", _build_parquet_seeds, _read_telemetry),
    "capture": partial(LineTarget, "capture.jsonl", _build_capture_seeds, _read_telemetry),
    "labels": partial(
        FileTarget,
        "labels.csv",
        lambda directory: [
            b"node,start,end,label\nn1,1800000000,15 Jan 2027 09:00:30 +0100,a\nn2,5,2027-01-15T09:00Z,b\n"
        ],
        lambda path: read_labels([path]),
    ),
    "node-map": partial(
        FileTarget, "map.csv", lambda directory: [b"id;host\n1;cn01\n2;cn02\n", b"1,a\n2,b\n"], read_node_map
    ),
    "config": partial(FileTarget, "config.yaml", _build_config_seeds, load_config),
    "model": ModelFileTarget,
}
