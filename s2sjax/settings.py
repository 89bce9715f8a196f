"""The base of every config class: frozen, hashable, and strict about keys."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import pydantic

from s2sjax.errors import UserError


class Settings(pydantic.BaseModel):
    """A section of a config. Being hashable, it can be a static argument of `jax.jit`."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Builds the section from user input, or raises a `UserError` about its first fault."""
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
            # A part in angle brackets names one form of a section, and is no key.
            key = ".".join(str(part) for part in fault["loc"] if not str(part).startswith("<"))
            reason = fault["msg"].removeprefix("Value error, ")
            if fault["type"] not in ("value_error", "missing"):
                reason += f", not {fault['input']!r}"
            raise UserError(f"{key}: {reason}" if key else reason) from None

    def updated(self, **changes: Any) -> Self:
        """A checked copy with some keys changed."""
        return self.parse(self.model_dump(exclude_unset=True) | changes)

    @classmethod
    def check_keys(cls, keys: Iterable[Any], also: Sequence[str] = ()) -> None:
        known = [*also, *cls.model_fields]
        for key in keys:
            if key not in known:
                near = difflib.get_close_matches(str(key), known, n=1)
                hint = f"did you mean {near[0]!r}?" if near else f"the keys are {', '.join(known)}"
                raise ValueError(f"unknown key {key!r}; {hint}")

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, Mapping):
            cls.check_keys(values)
        return values
