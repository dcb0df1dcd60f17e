"""JSON merge patches (RFC 7386)."""

from typing import Any

from ._host import Json


def between(before: Json, after: Json) -> Json:
    """The patch that turns `before` into `after`. None counts as absent."""
    patch: Json = {name: None for name, old in before.items() if old is not None and after.get(name) is None}
    for name, value in after.items():
        old = before.get(name)
        if isinstance(old, dict) and isinstance(value, dict):
            if change := between(old, value):
                patch[name] = change
        # In Python, True equals 1.
        elif value is not None and (value != old or isinstance(value, bool) != isinstance(old, bool)):
            patch[name] = value
    return patch


def apply(target: Any, patch: Json) -> Json:
    """Returns a patched copy."""
    patched = dict(target) if isinstance(target, dict) else {}
    for name, change in patch.items():
        if change is None:
            patched.pop(name, None)
        else:
            patched[name] = apply(patched.get(name), change) if isinstance(change, dict) else change
    return patched
