"""Events as OpenTelemetry logs, and metrics as its metrics, by OTLP over HTTP."""

import http.client
import json
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue, KeyValueList
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_DELTA, Metric

from underglass.tools.scope.transports import Refused

_MOST_RECORDS = 1000  # in one request
_TIMEOUT = 10  # seconds, as in OpenTelemetry's own exporters. A request that is repeated may arrive twice
_RETRYABLE = (429, 502, 503, 504)  # by the OTLP specification
_RESOURCE = {"proc": "service.name", "host": "host.name", "pid": "process.pid", "cmd": "process.command_line"}
_UNITS = {"byte": "By", "kibibyte": "KiBy", "millisecond": "ms", "microsecond": "us", "percent": "%"}
_Body = dict[str, Any]


class Otlp:
    takes_events = True

    def __init__(self, host: str, port: int, prefix: str, is_secure: bool) -> None:
        kind = http.client.HTTPSConnection if is_secure else http.client.HTTPConnection
        self._connection = kind(host, port, timeout=_TIMEOUT)
        self._prefix = prefix

    def send(self, lines: memoryview) -> int:
        """One request, for as many lines as are all events or all metrics."""
        bodies: defaultdict[tuple[tuple[str, Any], ...], list[_Body]] = defaultdict(list)
        kind, count = None, 0
        for line in islice(re.finditer(rb".*\n", lines), _MOST_RECORDS):
            if "type" in (record := json.loads(line[0])):
                if record["type"] != (kind := kind or record["type"]):
                    break
                body = record["body"]
                resource = tuple((name, body.pop(key)) for key, name in _RESOURCE.items() if key in body)
                bodies[resource].append(body)
            count = line.end()
        logs, metrics = ExportLogsServiceRequest(), ExportMetricsServiceRequest()
        for resource, group in bodies.items():
            attributes = {"attributes": _attributes(dict(resource))}
            if kind == "evt":
                logs.resource_logs.add(resource=attributes).scope_logs.add(log_records=map(_log, group))
            else:
                scopes = metrics.resource_metrics.add(resource=attributes).scope_metrics
                scopes.add(metrics=map(_metric, group))
        if kind:
            path, request = ("logs", logs) if kind == "evt" else ("metrics", metrics)
            self._post(path, request.SerializeToString(), count)
        return count

    def _post(self, path: str, content: bytes, count: int) -> None:
        try:
            headers = {"Content-Type": "application/x-protobuf"}
            self._connection.request("POST", f"{self._prefix}/v1/{path}", content, headers)
            response = self._connection.getresponse()
            answer = response.read()
        except (OSError, http.client.HTTPException) as error:
            self._connection.close()
            raise error if isinstance(error, OSError) else OSError("its answer is not HTTP") from None
        cause = f"it answered with status {response.status}"
        if response.status in _RETRYABLE:
            raise OSError(cause)
        if response.status >= 300:
            raise Refused(count, cause)
        with suppress(DecodeError):  # the answers for logs and for metrics have the same fields
            partial = ExportLogsServiceResponse.FromString(answer).partial_success
            if partial.rejected_log_records > 0:
                cause = f"it answered {partial.error_message[:200]!r}"
                raise Refused(count, cause, partial.rejected_log_records)


def _value(value: object) -> AnyValue:
    if isinstance(value, dict):
        return AnyValue(kvlist_value=KeyValueList(values=_attributes(value)))
    if isinstance(value, list):
        return AnyValue(array_value=ArrayValue(values=map(_value, value)))
    if isinstance(value, bool):
        return AnyValue(bool_value=value)
    if isinstance(value, int):
        return AnyValue(int_value=value)
    return AnyValue(double_value=value) if isinstance(value, float) else AnyValue(string_value=str(value))


def _attributes(values: Mapping[str, object]) -> list[KeyValue]:
    return [KeyValue(key=key, value=_value(value)) for key, value in values.items() if value is not None]


def _nanoseconds(seconds: float) -> int:
    return 1000 * round(seconds * 1e6)


def _log(body: _Body) -> LogRecord:
    return LogRecord(
        time_unix_nano=_nanoseconds(body["_time"]),
        event_name=body["source"],
        body=_value(body["source"]),
        attributes=_attributes({"sourcetype": body["sourcetype"], **body["data"]}),
    )


def _metric(body: _Body) -> Metric:
    unit = body.pop("unit")
    metric = Metric(name=body["_metric"], unit=_UNITS.get(unit, f"{{{unit}}}"))
    if is_counter := body["_metric_type"] == "counter":
        metric.sum.is_monotonic, metric.sum.aggregation_temporality = True, AGGREGATION_TEMPORALITY_DELTA
    (metric.sum if is_counter else metric.gauge).data_points.add(
        start_time_unix_nano=_nanoseconds(body["_start_time"]),
        time_unix_nano=_nanoseconds(body["_time"]),
        as_double=body["_value"],
        attributes=_attributes({key: value for key, value in body.items() if not key.startswith("_")}),
    )
    return metric
