"""The base class of validated settings."""

from difflib import get_close_matches
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from oat_na.core.errors import InputError


class Settings(BaseModel):
    """Immutable settings that reject unknown keys and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse_values(cls, values: Any, name: str) -> Self:
        """Validate nested `values` from the file `name`, raising `InputError` for one error."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(f"{name}: {cls._describe_error(error)}") from None

    @classmethod
    def _describe_error(cls, error: ValidationError) -> str:
        # A misspelled key is also reported as missing, so unknown keys take precedence.
        unknown_keys = [detail for detail in error.errors() if detail["type"] == "extra_forbidden"]
        detail = (unknown_keys or error.errors())[0]
        # The location includes the class names of union members, which are private.
        key = ".".join(part for part in map(str, detail["loc"]) if not part.startswith("_"))
        if unknown_keys:
            matches = get_close_matches(key, cls._list_keys(), n=1)
            suggestion = f"; did you mean '{matches[0]}'?" if matches else ""
            return f"unknown key '{key}'{suggestion}"
        if detail["type"] == "missing":
            return f"the key '{key}' is missing"
        return f"{key} is {detail['input']!r}: {detail['msg'].lower()}"

    @classmethod
    def _list_keys(cls) -> list[str]:
        keys = list(cls.model_fields)
        for section, field in cls.model_fields.items():
            keys += [f"{section}.{key}" for key in getattr(field.annotation, "model_fields", ())]
        return keys
