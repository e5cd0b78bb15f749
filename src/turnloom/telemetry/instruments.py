"""The tracer, the logger and the histograms. Metrics have the names that OpenTelemetry's own packages released."""

from opentelemetry import logs, metrics, trace

_SCOPE = "turnloom"
_SECONDS_BUCKETS = [0.01 * 2**power for power in range(14)]
_TOKEN_BUCKETS = [4.0**power for power in range(14)]


class Instruments:
    def __init__(
        self,
        tracer_provider: trace.TracerProvider | None,
        meter_provider: metrics.MeterProvider | None,
        logger_provider: logs.LoggerProvider | None,
    ) -> None:
        self.tracer = trace.get_tracer(_SCOPE, tracer_provider=tracer_provider)
        self.logger = logs.get_logger(_SCOPE, logger_provider=logger_provider)
        meter = metrics.get_meter(_SCOPE, meter_provider=meter_provider)

        def histogram(name: str, description: str, unit: str = "s") -> metrics.Histogram:
            buckets = _SECONDS_BUCKETS if unit == "s" else _TOKEN_BUCKETS
            return meter.create_histogram(
                f"gen_ai.client.{name}", unit, description, explicit_bucket_boundaries_advisory=buckets
            )

        self.duration = histogram("operation.duration", "How long a turn took")
        self.time_to_first_chunk = histogram("operation.time_to_first_chunk", "The wait for a turn's first output")
        self.time_per_output_chunk = histogram("operation.time_per_output_chunk", "The wait for each later output")
        self.token_usage = histogram("token.usage", "A turn's input and output tokens", "{token}")
