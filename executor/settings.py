"""Settings: arguments first, then `EXECUTOR_*` variables, then `.env` in the working directory."""

import os
import sys
from collections.abc import Mapping
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, DotEnvSettingsSource, SettingsConfigDict, SettingsError

from executor.calls import Limits
from executor.errors import ConfigurationError

EMBEDDED = "embedded"

Seconds = Annotated[float, Field(gt=0, le=366 * 86400)]
LogLevel = Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(lambda level: str(level).lower())]
_LIMITS = Limits()


class Settings(BaseSettings):
    """Every setting. The descriptions are the reference page's."""

    model_config = SettingsConfigDict(
        env_prefix="EXECUTOR_",
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        frozen=True,
    )

    app: str | None = Field(None, description="The `module:attribute` that holds your tools")
    database_url: str | None = Field(None, repr=False, description="`postgresql://...`, or `embedded`")
    broker_url: str | None = Field(None, repr=False, description="Redis or RabbitMQ; unset means PGMQ in the database")
    data_dir: Path | None = Field(None, description="The embedded ledger's folder. Unset: `./.executor`")
    log_level: LogLevel | None = Field(None, description="Unset: `info` in a worker or server, else `warning`")
    application: str | None = Field(
        None,
        pattern=r"^[\w.-]{1,100}( *, *[\w.-]{1,100})*$",
        description="Whose tools these are. Unset: each tool's top-level module",
    )
    durable_without_fsync: bool = Field(False, description="The server keeps commits with `fsync` off, as Neon does")

    lease_seconds: Seconds = Field(30, description="How long a silent holder keeps a call")
    concurrency: PositiveInt = Field(64, description="Tools that one process runs at once")
    max_overruns: int = Field(64, ge=0, description="Tools past their timeout that cost a process no slot")
    pool_size: PositiveInt = Field(4, description="Connections for the ledger's statements, in each process")
    tool_pool_size: PositiveInt = Field(10, description="Connections for `transactional` tools, in each process")

    tool_timeout_seconds: Seconds = Field(60, description="For tools with no `timeout=`")
    max_attempts: int = Field(3, ge=1, le=1000, description="For tools with no `attempts=`")
    retry_seconds: Seconds = Field(0.5, description="The first pause between attempts or reconciler checks; it doubles")
    start_within_seconds: Seconds = Field(3600, description="A call is skipped unless started this soon after it could")
    approve_within_seconds: Seconds = Field(
        86400, description="A call is skipped unless approved, then started, this soon"
    )
    mcp_window_seconds: Seconds = Field(600, description="Equal MCP calls with no key are one operation for this long")

    max_response_bytes: PositiveInt = Field(_LIMITS.response_bytes, description="One model response")
    max_calls: int = Field(_LIMITS.calls, ge=1, le=10_000, description="Calls in one response")
    max_argument_bytes: PositiveInt = Field(_LIMITS.argument_bytes, description="One call's arguments; a context")
    max_argument_depth: int = Field(_LIMITS.argument_depth, ge=1, le=200, description="Nesting of the same")
    max_id_length: int = Field(_LIMITS.id_length, ge=1, le=4096, description="Characters in an ID, name or label")
    max_result_bytes: int = Field(
        1024 * 1024, ge=256, description="A longer result, as ASCII JSON, is cut and marked so"
    )

    redact_fields: tuple[str, ...] = Field((), description="Further field names to redact, as a JSON list")
    redact_patterns: tuple[str, ...] = Field((), description="Further regular expressions to redact, as a JSON list")
    keep_fields: tuple[str, ...] = Field((), description="Field names to spare, as a JSON list")

    @property
    def limits(self) -> Limits:
        return Limits(
            self.max_response_bytes,
            self.max_calls,
            self.max_argument_bytes,
            self.max_argument_depth,
            self.max_id_length,
        )


class Origin(NamedTuple):
    folder: Path
    script: Path | None


@cache
def origin() -> Origin:
    """The working directory and main script when settings were first read, which no later `chdir` changes."""
    # A child that `multiprocessing` spawns has its parent's script under the first name.
    file = getattr(sys.modules.get("__mp_main__") or sys.modules.get("__main__"), "__file__", None)
    script = Path(file).resolve() if file and os.path.isfile(file) else None
    try:
        return Origin(Path.cwd(), script)
    except FileNotFoundError:  # deleted under us, which matters only to an embedded ledger
        return Origin(Path(), script)


def load_settings(**overrides: Any) -> Settings:
    """Read the settings, or say which one is wrong. Never quotes a value: it could be a password."""
    if strangers := overrides.keys() - Settings.model_fields.keys():
        choices = ", ".join(Settings.model_fields)
        raise ConfigurationError(f"There is no setting named {', '.join(sorted(strangers))}. Choose from: {choices}.")
    origin()
    try:
        _refuse_slips()
        return _anchored(Settings(**overrides))
    except ValidationError as error:
        faults = (f"EXECUTOR_{str(fault['loc'][0]).upper()}: {fault['msg']}" for fault in error.errors())
        raise ConfigurationError("; ".join(faults) + ".") from None
    except SettingsError as error:
        name = next((f"EXECUTOR_{name.upper()}" for name in Settings.model_fields if f'"{name}"' in str(error)), error)
        raise ConfigurationError(f'{name}: write a list as JSON, such as ["iban", "dob"].') from None
    except (UnicodeError, OSError) as error:
        raise ConfigurationError(f"Cannot read .env ({type(error).__name__}). It must be readable UTF-8.") from None


def in_file(path: Path) -> Mapping[str, str | None]:
    """What a `.env` sets, empty values included, under names in lower case."""
    return DotEnvSettingsSource(Settings, env_file=path, env_ignore_empty=False).env_vars


def _anchored(settings: Settings) -> Settings:
    """A `.env` that was found after a `chdir` means a ledger beside itself, unless the first folder has that ledger."""
    folder = settings.data_dir
    if folder is None or os.path.isdir(origin().folder / folder):
        return settings
    written = in_file(Path(".env")).get("executor_data_dir")
    if written and Path(written) == folder and Path.cwd() != origin().folder:
        return settings.model_copy(update={"data_dir": folder.absolute()})
    return settings


def _refuse_slips() -> None:
    """An ignored `EXECUTOR_REDACT_FIELD` would store what it was meant to hide."""
    for place, names in (("the environment", list(os.environ)), (".env", list(in_file(Path(".env"))))):
        for name in map(str.upper, names):
            if name.startswith("EXECUTOR_") and (meant := _meant(name.removeprefix("EXECUTOR_").lower())):
                raise ConfigurationError(
                    f"{name}, in {place}, is not a setting. Did you mean EXECUTOR_{meant.upper()}?"
                )


def _meant(name: str) -> str | None:
    """The setting that `name` is a slip for. Other programs use our prefix too, so it must be very close."""
    known = Settings.model_fields
    if name in known or name.startswith("test_"):
        return None
    letters = {setting.replace("_", ""): setting for setting in known}
    typed = name.replace("_", "")
    for spelling, setting in letters.items():
        if sorted(typed) == sorted(spelling) or setting in (f"{name}_seconds", f"{name}_bytes"):
            return setting
    close = [letters[spelling] for spelling in get_close_matches(typed, letters, n=1, cutoff=0.875)]
    # A setting's whole name with further words, such as OLD_DATABASE_URL, was chosen on purpose.
    return close[0] if close and f"_{close[0]}_" not in f"_{name}_" else None
