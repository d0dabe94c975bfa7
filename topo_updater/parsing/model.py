"""Typed views of documents that people write, with errors that name the key and the fix."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.text import near_miss, printable, quoted, suggestion

_EXPECTED = {
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "dict_type": "a mapping of keys to values",
    "int_parsing": "a whole number",
    "int_from_float": "a whole number",
    "int_type": "a whole number",
    "model_type": "a mapping of keys to values",
    "string_type": "a single value",
    "tuple_type": "a list, such as [a, b]",
}


class Model(BaseModel):
    """The base of our own models. Keys are camelCase and match in any case. A null is the same as no key."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", alias_generator=to_camel, serialize_by_alias=True, defer_build=True
    )
    catches_typos: ClassVar = False
    """For another project's format: whether a near miss of a key that we read is an error."""
    misplaced: ClassVar[Mapping[str, str]] = {}
    """Keys that belong one level down, under the key given."""

    @model_validator(mode="before")
    @classmethod
    def _normalise_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = {str(field.alias).lower(): str(field.alias) for field in cls.model_fields.values()}
        normalised = {}
        for key, value in data.items():
            alias = known.get(str(key).lower())
            if alias is None and cls.model_config["extra"] == "forbid":
                raise BadInputError(f"unknown key {quoted(key)}; {suggestion(str(key), known.values())}")
            if alias is None and key in cls.misplaced:
                raise BadInputError(f"{key} belongs under {cls.misplaced[key]}; indent it")
            if alias is None and cls.catches_typos and (meant := near_miss(str(key), known.values())):
                raise BadInputError(f"unknown key {quoted(key)}; did you mean {meant}?")
            if alias in normalised:
                raise BadInputError(f"the key {alias} appears twice; keep one")
            if alias and value is not None:
                normalised[alias] = value
        return normalised

    @classmethod
    def read(cls, data: object) -> Self:
        """Validates a document. Raises BadInputError."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise BadInputError(describe(error)) from None


class ForeignModel(Model):
    """A view of another project's format: keys that we do not need are passed over."""

    model_config = ConfigDict(extra="ignore")


def describe(failure: ValidationError) -> str:
    """The first error of a validation, with its key and its fix."""
    error = failure.errors()[0]
    steps = (f"[{s}]" if isinstance(s, int) else f".{printable(s, 80)}" for s in error["loc"] if s != "[key]")
    path = "".join(steps).removeprefix(".")
    if error["type"] == "value_error":
        problem = str(error["ctx"]["error"])
    elif error["type"] in ("too_long", "too_short"):
        limit = error["ctx"].get("max_length")
        problem = (
            f"has more than the limit of {limit} entries; use fewer" if limit else "is empty; add an entry"
        )
    elif error["type"] == "missing":
        problem = "is missing; add it"
    else:
        expected = _EXPECTED.get(error["type"]) or error["msg"].removeprefix("Input should be ")
        problem = f"must be {expected}, not {quoted(error['input'])}"
    return f"{path}: {problem}" if path else problem
