"""A language model's answer."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ._errors import Error, InvalidArgumentError

Prompt = str | Sequence[int] | Sequence[Mapping[str, str]]


def _message(given: Any) -> dict[str, Any]:
    return {"role": given["role"], "content": given["content"].encode()}


def prompt_fields(prompt: Prompt) -> dict[str, Any]:
    if isinstance(prompt, str):
        return {"prompt": prompt.encode()}
    if len(prompt) and isinstance(prompt[0], Mapping):
        try:
            return {"messages": [_message(message) for message in prompt]}
        except (AttributeError, KeyError):
            raise InvalidArgumentError("a message has the texts 'role' and 'content'") from None
    if isinstance(prompt, bytes):
        raise InvalidArgumentError("a prompt is a text, a list of ids or a list of messages")
    return {"prompt_ids": prompt}


@dataclass(frozen=True)
class TokenScore:
    token: int
    spelling: bytes  # may be part of a character
    logprob: float
    likeliest: tuple["TokenScore", ...]


def _score(given: Any) -> TokenScore:
    return TokenScore(given.token, given.spelling, given.logprob, (*map(_score, given.likeliest),))


class Generation:
    """Iterating gives the text piece by piece, and waits for those that have not come.

    The attributes are as far as it has got. `finish_reason` becomes "stop" or "length".
    """

    def __init__(self, responses: Generator[Any, None, None]) -> None:
        self._responses = responses
        self._pieces: list[str] = []
        self._open = True
        self.tokens: list[int] = []
        self.logprobs: list[TokenScore] = []
        self.revision = ""
        self.finish_reason: str | None = None
        self.conversation: str | None = None
        self.prompt_tokens = self.cached_tokens = self.bytes = self.rounds = 0
        self.seconds = 0.0
        self._advance()

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def __str__(self) -> str:
        return self.text

    def __iter__(self) -> Iterator[str]:
        given = 0
        while given < len(self._pieces) or self._open:
            if given == len(self._pieces):
                self._advance()
            else:
                yield self._pieces[given]
                given += 1

    def wait(self) -> "Generation":
        """Returns when the answer is whole."""
        while self._open:
            self._advance()
        return self

    def close(self) -> None:
        """Stops the work."""
        self._open = False
        self._responses.close()

    def __enter__(self) -> "Generation":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _advance(self) -> None:
        news = next(self._responses, None)
        if news is None:
            raise Error("the answer was broken off")
        if news.text:
            self._pieces.append(news.text.decode())
        self.tokens += news.tokens
        self.logprobs += map(_score, news.logprobs)
        self.revision = news.revision
        if not news.HasField("summary"):
            return
        summary, self._open = news.summary, False
        self.finish_reason, self.conversation = summary.finish_reason, summary.conversation or None
        self.prompt_tokens, self.cached_tokens = summary.prompt_tokens, summary.cached_tokens
        self.seconds, self.bytes, self.rounds = summary.seconds, summary.bytes, summary.rounds
        next(self._responses, None)  # its status, so that the call does not count as cancelled
