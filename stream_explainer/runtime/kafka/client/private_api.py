"""Every use of kafka-python's private API. Check this module when upgrading that library.

Only instances that `ClientFactory` creates are modified. No class or module of kafka-python is patched, so
other clients in the same process are unaffected.
"""

from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import ExitStack, closing
from functools import partial
from types import SimpleNamespace
from typing import Any

from kafka import KafkaConsumer
from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError, KafkaTimeoutError, UnsupportedForMessageFormatError
from kafka.net.compat import KafkaNetClient
from kafka.record.default_records import DefaultRecordBatch

_SOCKET_READ_BYTES = 2**18

type BatchHeader = tuple[int, int, int, int, bool]
"""Body size in bytes, record count, base offset, timestamp in ms, and whether all records share it."""

type FetchParser = Callable[[bytes, list[BatchHeader], int], Any]
"""Maps a fetch's concatenated batch bodies, their headers and the fetch offset to a pseudo-record or None.

The pseudo-record's `offset` attribute is the offset of the last record in it.
"""


def connect_client(client_class: Any, **options: Any) -> Any:
    """Return a consumer, producer or admin client of `client_class`, constructed with `options`.

    If it cannot connect, this closes the thread and sockets that the constructor would leak, and raises a
    KafkaTimeoutError that names the first connection error.
    """
    connection_errors: list[BaseException] = []
    with ExitStack() as cleanup:

        def create_network_client(**config: Any) -> KafkaNetClient:
            network_client = cleanup.enter_context(closing(KafkaNetClient(**config)))
            # The clients accept this option but do not pass it on, and would recreate a deleted topic.
            network_client.cluster.config["allow_auto_create_topics"] = False
            _record_first_error(network_client._manager, connection_errors)
            _enlarge_socket_reads(network_client._manager)
            return network_client

        try:
            client = client_class(**options, kafka_client=create_network_client)
        except KafkaTimeoutError as error:
            cause = str(connection_errors[0]) if connection_errors else "no connection"
            raise KafkaTimeoutError(cause) from error
        cleanup.pop_all()
    if isinstance(client, KafkaConsumer):
        client._fetcher.PartitionRecords = _StdlibZstdFetch
    return client


def set_fetch_parser(consumer: KafkaConsumer, parse_fetch: FetchParser) -> None:
    """Make `consumer.poll` return one result of `parse_fetch` for each partition's fetch, not its records."""
    consumer._fetcher.PartitionRecords = partial(_ParsedFetch, parse_fetch)


def _record_first_error(manager: Any, errors: list[BaseException]) -> None:
    """The client retries after a rejected login or certificate, and finally reports only a timeout."""
    connect = manager._connect

    def connect_with_errback(node: Any, connection: Any, **options: Any) -> Any:
        if not errors:
            connection.init_future.add_errback(errors.append)
        return connect(node, connection, **options)

    manager._connect = connect_with_errback


def _enlarge_socket_reads(manager: Any) -> None:
    """Make the connections of `manager` read `_SOCKET_READ_BYTES` per call. There is no option for this.

    kafka-python reads 4 kB per call and releases the GIL each time. While the main thread is busy, its
    network thread then starves, which halves the daemon's backlog rate.
    """
    build_transport = manager._build_transport

    async def build_large_read_transport(*arguments: Any, **options: Any) -> Any:
        transport = await build_transport(*arguments, **options)
        transport._sock_recv = partial(_read_socket, type(transport)._sock_recv, transport._sock)
        return transport

    manager._build_transport = build_large_read_transport


def _read_socket(receive: Any, socket: Any) -> tuple[bytes, BaseException | None]:
    socket_proxy = SimpleNamespace(recv=lambda size: socket.recv(_SOCKET_READ_BYTES))
    data, error = receive(SimpleNamespace(_sock=socket_proxy))
    # The transport discards data that comes with an error, such as the reason for a rejected login that
    # precedes a disconnect. The next read reports the disconnect again.
    return data, None if data else error


class _StdlibZstdBatch(DefaultRecordBatch):
    """Decompresses with `compression.zstd`, where kafka-python requires the `zstandard` package."""

    __slots__ = ()

    def _maybe_uncompress(self: Any) -> None:
        if not self._decompressed:
            self._buffer = bytearray(zstd.decompress(memoryview(self._buffer)[self._pos :]))
            self._pos, self._decompressed = 0, True


def _read_next_batch(records: Any) -> Any:
    batch = records.next_batch()
    if isinstance(batch, DefaultRecordBatch) and batch.compression_type == batch.CODEC_ZSTD:
        batch.__class__ = _StdlibZstdBatch
    return batch


class _StdlibZstdFetch(Fetcher.PartitionRecords):
    """One partition's fetch, unpacked record by record as usual."""

    def _unpack_records(self, partition: Any, records: Any, *deserializers: Any) -> Any:
        records_proxy = SimpleNamespace(next_batch=partial(_read_next_batch, records))
        return super()._unpack_records(partition, records_proxy, *deserializers)


class _ParsedFetch(Fetcher.PartitionRecords):
    """One partition's fetch, validated and decompressed here and unpacked by `parse_fetch`."""

    def __init__(self, parse_fetch: FetchParser, *arguments: Any, **options: Any) -> None:
        self._parse_fetch = parse_fetch
        super().__init__(*arguments, **options)

    def _unpack_records(self, partition: Any, records: Any, *deserializers: Any) -> Iterator[Any]:
        bodies, headers, batch = [], [], None
        for batch in iter(partial(_read_next_batch, records), None):
            if batch.magic != 2:
                raise UnsupportedForMessageFormatError(
                    f"{partition} has message format {batch.magic}; expected 2 (Kafka 0.11 or later)"
                )
            if not batch.validate_crc():
                raise CorruptRecordError(f"CRC mismatch in {partition} at offset {batch.base_offset}")
            if not batch.is_control_batch:
                batch._maybe_uncompress()
                bodies.append(body := memoryview(batch._buffer)[batch._pos :])
                is_append_time = batch.timestamp_type == batch.LOG_APPEND_TIME
                time_ms = batch.max_timestamp if is_append_time else batch.first_timestamp
                headers.append((len(body), batch.records_count, batch.base_offset, time_ms, is_append_time))
        parsed = self._parse_fetch(b"".join(bodies), headers, self.fetch_offset)
        if batch:
            self.leader_epoch, self.next_fetch_offset = batch.leader_epoch, batch.next_offset
        if parsed is not None:
            yield parsed
        self.drain()
