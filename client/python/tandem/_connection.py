"""The gRPC channel to a daemon, and deadlines."""

import math
import os
import re
import ssl
import time
import urllib.parse
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import grpc

from ._errors import DeadlineExceededError, Error, InvalidArgumentError, from_daemon
from ._messages import CALLS, CLASSES, STREAMS

File = str | os.PathLike[str]

# For calls that the daemon answers from its main loop.
_PROMPT_SECONDS = 10.0
_YEAR_SECONDS = 365 * 86400

_OPTIONS = {
    "grpc.max_receive_message_length": -1,
    # Inputs travel in the clear, so no http_proxy in the environment may get them.
    "grpc.enable_http_proxy": 0,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.use_local_subchannel_pool": 1,
}


class Deadline:
    def __init__(self, seconds: float | None) -> None:
        if seconds is not None and not seconds > 0:
            raise InvalidArgumentError("a timeout is a positive number of seconds, or None")
        self._end = math.inf if seconds is None else time.monotonic() + seconds

    def left(self) -> float | None:
        seconds = self._end - time.monotonic()
        return max(seconds, 0) if seconds < _YEAR_SECONDS else None

    def pause(self, seconds: float, reason: str) -> None:
        """Sleeps, and fails with the reason for waiting if that was the last of the time."""
        time.sleep(max(min(seconds, self._end - time.monotonic()), 0))
        if self.left() == 0:
            raise DeadlineExceededError(f"the timeout passed while waiting: {reason}")


def _target(address: str) -> str:
    if re.fullmatch(r"unix:.+", address):
        return "unix:" + urllib.parse.quote(os.path.abspath(address.removeprefix("unix:")))
    if re.fullmatch(r"([\w.-]+|\[[\w:.]+\]):\d+", address):
        return f"dns:///{address}"
    raise InvalidArgumentError(f"the address '{address}' is not HOST:PORT or unix:PATH")


def _credentials(ca: File | None, certificate: File | None, key: File | None) -> Any:
    if (certificate is None) != (key is None):
        raise InvalidArgumentError("TLS needs a certificate together with its key")
    # gRPC's own default is a list that came with it, and not the system's.
    files = ssl.get_default_verify_paths().cafile if ca is None else ca, key, certificate
    return grpc.ssl_channel_credentials(
        *(None if file is None else Path(file).read_bytes() for file in files)
    )


def _failure(error: Any, first: int = 0) -> Error:
    return from_daemon(error.code().name, error.details() or error.code().name, first)


class Connection:
    def __init__(
        self,
        address: str,
        ca: File | None,
        certificate: File | None,
        key: File | None,
        server_name: str | None,
    ) -> None:
        options: list[tuple[str, int | str]] = [*_OPTIONS.items()]
        if server_name:
            options.append(("grpc.ssl_target_name_override", server_name))
        if (ca, certificate, key, server_name) == (None,) * 4:
            self._channel = grpc.insecure_channel(_target(address), options)
        else:
            credentials = _credentials(ca, certificate, key)
            self._channel = grpc.secure_channel(_target(address), credentials, options)
        self._stubs = {
            name: (self._channel.unary_stream if name in STREAMS else self._channel.unary_unary)(
                f"/{service}/{name}",
                CLASSES[request].SerializeToString,
                CLASSES[response].FromString,
            )
            for name, (service, request, response) in CALLS.items()
        }

    def close(self) -> None:
        self._channel.close()

    def ask(self, call: str, deadline: Deadline, **fields: str) -> Any:
        left = deadline.left()
        request = CLASSES[CALLS[call][1]](**fields)
        try:
            return self._stubs[call](request, timeout=_PROMPT_SECONDS if left is None else left)
        except grpc.RpcError as error:
            raise _failure(error) from None

    def generate(self, request: Any, deadline: Deadline) -> Generator[Any, None, None]:
        """Its responses. Closing this cancels the call."""
        responses = self._stubs["Generate"](request, timeout=deadline.left())
        try:
            yield from responses
        except grpc.RpcError as error:
            raise _failure(error) from None
        finally:
            responses.cancel()

    def infer(
        self, request: Any, first: int, deadline: Deadline, watch: Callable[[str, float], None]
    ) -> Any:
        """Runs one job, whose samples the caller counts from `first`. An interrupt cancels it."""
        result = None
        events = self._stubs["Infer"](request, timeout=deadline.left())
        try:
            for event in events:
                if event.HasField("result"):
                    result = event.result
                else:
                    watch(event.progress.phase, event.progress.fraction)
        except grpc.RpcError as error:
            raise _failure(error, first) from None
        finally:
            events.cancel()
        if result is None:
            raise Error("the daemon ended a job without its result")
        return result
