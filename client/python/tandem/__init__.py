"""Runs secure inference through a data owner's Tandem daemon."""

from ._client import Client
from ._errors import (
    DeadlineExceededError,
    Error,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
    ResourceExhaustedError,
    UnavailableError,
)
from ._generation import Generation, TokenScore
from ._model import Categories, Input, Model, Output, Preprocess
from ._result import Cost, Result

__version__ = "0.1.0"

__all__ = [
    "Categories",
    "Client",
    "Cost",
    "DeadlineExceededError",
    "Error",
    "Generation",
    "Input",
    "InvalidArgumentError",
    "Model",
    "NotFoundError",
    "OutOfRangeError",
    "Output",
    "Preprocess",
    "ResourceExhaustedError",
    "Result",
    "TokenScore",
    "UnavailableError",
]
