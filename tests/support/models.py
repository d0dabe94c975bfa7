"""The keys of a pydantic model."""

from pydantic import BaseModel


def key_paths(annotation, prefix=""):
    """Each key at any depth, such as `mock.hami.configMap`."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for field in annotation.model_fields.values():
            yield prefix + field.alias
            yield from key_paths(field.annotation, f"{prefix}{field.alias}.")
    for inner in getattr(annotation, "__args__", ()):
        yield from key_paths(inner, prefix)
