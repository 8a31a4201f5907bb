"""The package's face."""

from collections.abc import Sequence
from contextlib import closing

from ._connection import Connection, Deadline, File
from ._errors import InvalidArgumentError, UnavailableError
from ._generation import Generation, Prompt, prompt_fields
from ._inputs import Inputs
from ._jobs import Jobs
from ._messages import CLASSES
from ._model import Model, Output, read_model
from ._progress import Progress
from ._result import Result, gather

_POLL_SECONDS = 0.05


def _choose_outputs(model: Model, names: Sequence[str] | None) -> Sequence[Output]:
    ports = {port.name: port for port in model.outputs}
    chosen = [names] if isinstance(names, str) else names or list(ports)
    for name in chosen:
        if name not in ports:
            raise InvalidArgumentError(f"the model has no output '{name}'; it has {list(ports)}")
    return [ports[name] for name in dict.fromkeys(chosen)]


class Client:
    """Calls a data owner's daemon at HOST:PORT, [IPV6]:PORT or unix:PATH.

    Any of the `tls_` arguments turns TLS on. They are PEM files of the authority and of the
    caller's certificate and key, and the name on the daemon's certificate if that is not the host.
    A client connects when it is first used and again when it must. Threads may share it.
    """

    def __init__(
        self,
        address: str,
        *,
        tls_ca: File | None = None,
        tls_cert: File | None = None,
        tls_key: File | None = None,
        tls_name: str | None = None,
    ) -> None:
        self._connection = Connection(address, tls_ca, tls_cert, tls_key, tls_name)

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def ready(self, model: str | None = None) -> bool:
        """Whether this model can take jobs, or without one whether the daemon has all its peers."""
        return not self._why_not_ready(model, Deadline(None))

    def wait_ready(self, model: str | None = None, *, timeout: float | None = None) -> None:
        """Returns once `ready` holds. The daemon need not have started yet."""
        deadline = Deadline(timeout)
        while reason := self._why_not_ready(model, deadline):
            deadline.pause(_POLL_SECONDS, reason)

    def _why_not_ready(self, model: str | None, deadline: Deadline) -> str:
        try:
            if model is None:
                ready = self._connection.ask("ServerReady", deadline).ready
                return "" if ready else "the daemon lacks a peer"
            ready = self._connection.ask("ModelReady", deadline, name=model).ready
            return "" if ready else f"no connected peer offers '{model}'"
        except UnavailableError as error:
            return str(error)

    def models(self) -> list[str]:
        """The models of connected peers, as PEER/NAME where two offer the same name."""
        index = self._connection.ask("RepositoryIndex", Deadline(None))
        return list(dict.fromkeys(entry.name for entry in index.models))

    def describe(self, model: str, *, version: int | None = None) -> Model:
        return self._describe(model, version, Deadline(None))

    def _describe(self, model: str, version: int | None, deadline: Deadline) -> Model:
        wanted = "" if version is None else str(version)
        rest = self._connection.ask("DescribeModel", deadline, name=model, version=wanted)
        found = str(rest.version or "")
        metadata = self._connection.ask("ModelMetadata", deadline, name=model, version=found)
        return read_model(model, metadata, rest)

    def infer(
        self,
        model: str,
        rows: object,
        *,
        version: int | None = None,
        outputs: Sequence[str] | None = None,
        partial: bool = False,
        timeout: float | None = None,
        batch_size: int | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Runs the rows through a model, in as many jobs as the daemon's limits need.

        rows: an array, a data frame, pictures or texts; or a dict of those by input name.
        version: by default the latest when the call begins.
        outputs: the names of those to fetch; by default all.
        partial: a sample that is out of range gets False in the output "in_range", and NaN, 0 or
            "" in the others, in place of failing the call.
        timeout: seconds for the whole call, waiting for room in the queue included.
        batch_size: the most samples in a job.
        progress: whether to draw a bar on standard error; by default only on a terminal.
        """
        if batch_size is not None and batch_size < 1:
            raise InvalidArgumentError("batch_size is at least 1, or None")
        deadline = Deadline(timeout)
        # Asked anew each time, since a reload may change the columns or `preprocess`.
        described = self._describe(model, version, deadline)
        chosen = _choose_outputs(described, outputs)
        inputs = Inputs(rows, described, partial)
        with closing(Progress(model, inputs.samples, progress)) as bar:
            jobs = Jobs(
                connection=self._connection,
                model=described,
                batches=inputs.batches,
                samples=inputs.samples,
                outputs=chosen,
                partial=partial,
                deadline=deadline,
                progress=bar,
            )
            result = gather(described, chosen, partial, jobs.run(batch_size))
        result.files = inputs.files
        return result

    def generate(
        self,
        model: str,
        prompt: Prompt,
        *,
        max_tokens: int | None = None,
        temperature: float = 0,
        stop: str | Sequence[str] = (),
        stream: bool = False,
        conversation: str | None = None,
        ignore_end: bool = False,
        top_p: float = 1,
        logprobs: int | None = None,
        seed: int | None = None,
        version: int | None = None,
        timeout: float | None = None,
    ) -> Generation:
        """Has a language model go on from a text, from ids, or from a chat's messages.

        max_tokens: by default 16, or 512 in a chat.
        stream: return at the first token; iterate over the result for the rest.
        conversation: "new" keeps the cache; pass the result's `conversation` with the next turn.
        ignore_end: go on past the token that ends a text.
        top_p, logprobs, seed: for a model that reveals scores. `logprobs` is how many of the
            likeliest tokens to give beside each chosen one.
        """
        if (max_tokens is not None and max_tokens < 1) or not top_p > 0:
            raise InvalidArgumentError("max_tokens and top_p are above 0")
        try:
            request = CLASSES["GenerateRequest"](
                model=model,
                version="" if version is None else str(version),
                max_tokens=max_tokens,
                temperature=temperature,
                stop=[text.encode() for text in ([stop] if isinstance(stop, str) else stop)],
                conversation=conversation,
                ignore_end=ignore_end,
                top_p=top_p,
                logprobs=logprobs is not None,
                top_logprobs=logprobs,
                has_seed=seed is not None,
                seed=(seed or 0) % 2**64,
                **prompt_fields(prompt),
            )
        except InvalidArgumentError:
            raise
        except (TypeError, ValueError):
            raise InvalidArgumentError(
                "a prompt is a text of valid Unicode, a list of ids from 0 or a list of messages, "
                "and counts are whole numbers from 0"
            ) from None
        answer = Generation(self._connection.generate(request, Deadline(timeout)))
        return answer if stream else answer.wait()
