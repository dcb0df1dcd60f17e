"""Validating and mutating admission for the hub."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from ._host import Json
from .api import difference


@dataclass(frozen=True)
class Review:
    """`request` is that of the AdmissionReview, with `operation`, `userInfo`, `dryRun` and the rest."""

    webhook: str
    request: Json

    @property
    def object(self) -> Json:
        """The object as it would be stored. Empty in a delete."""
        return self.request.get("object") or {}

    @property
    def old_object(self) -> Json:
        """The object as it is stored. Empty in a create."""
        return self.request.get("oldObject") or {}


@dataclass(frozen=True)
class Decision:
    """The user sees the message of a refusal, and the warnings."""

    allowed: bool
    message: str = ""
    warnings: Sequence[str] = ()
    patch: Json | None = None

    @classmethod
    def allow(cls, *warnings: str) -> Self:
        return cls(True, warnings=warnings)

    @classmethod
    def deny(cls, message: str) -> Self:
        return cls(False, message)

    @classmethod
    def mutate(cls, held: Json, change: Json | Callable[[Json], object]) -> Self:
        """Lets the request through with a change, which is given as for `Api.update`."""
        return cls(True, patch=difference(held, change) or None)
