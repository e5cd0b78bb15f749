"""The protocols, by name."""

from typing import Literal, get_args

from ..model.errors import MisuseError

Protocol = Literal["vercel", "ag-ui"]


def require_protocol(name: object) -> None:
    if name not in get_args(Protocol):
        raise MisuseError(f"unknown UI protocol {name!r}: choose from {', '.join(get_args(Protocol))}")
