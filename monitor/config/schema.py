"""The config file's top level. A monitor's own keys are in `monitor.settings`."""

from typing import Any, Literal

from monitor.settings import MonitorSettings, Section, Text, Topic


class Secret(str):
    """Text that stays out of reprs, and so out of logs and errors."""

    def __repr__(self) -> str:
        return "'***'"


class RegistrySettings(Section, frozen=True):
    url: Text
    username: Text | None = None
    password: Secret | None = None
    token: Secret | None = None
    ca_file: Text | None = None
    cert_file: Text | None = None
    key_file: Text | None = None


class OAuthSettings(Section, frozen=True):
    """Where SASL OAUTHBEARER gets its token: a file, or the client-credentials grant."""

    token_file: Text | None = None
    token_url: Text | None = None
    client_id: Text | None = None
    client_secret: Secret | None = None
    scope: Text | None = None
    extensions: dict[str, str] = {}


class KafkaSettings(Section, frozen=True):
    bootstrap_servers: Text | tuple[Text, ...]
    start: Literal["earliest", "latest"] = "earliest"
    group: Text = "scorewatch"
    summary_topic: Topic = "scorewatch.summaries"
    schema_registry: RegistrySettings | None = None
    oauth: OAuthSettings | None = None
    client: dict[str, Any] = {}  # scalars arrive as text; `monitor.kafka.options` types them
    summary_compression: Literal["lz4", "gzip", "snappy", "zstd", "none"] = "lz4"


class HttpSettings(Section, frozen=True):
    cert_file: Text | None = None
    key_file: Text | None = None
    username: Text | None = None
    password: Secret | None = None


class Config(Section, frozen=True):
    kafka: KafkaSettings
    monitors: tuple[MonitorSettings, ...]
    listen: Text = "127.0.0.1:8947"
    http: HttpSettings = HttpSettings()
    state_dir: Text = "state"
