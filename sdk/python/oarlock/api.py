"""Reading and writing the objects of one kind."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from . import _merge
from ._host import Collection, ErrorClass, Host, HostError, Json


@dataclass(frozen=True)
class Kind:
    """Such as `Kind("apps/v1", "Deployment", "deployments")`."""

    api_version: str
    kind: str
    plural: str

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]


def _meta(held: Json, name: str) -> str:
    return str(held.get("metadata", {}).get(name) or "")


@dataclass(frozen=True)
class Api:
    """The objects of one kind on one cluster, from `Cluster.api`.

    Reads are tracked: the key runs again when their answer changes. Methods that take an object use its
    namespace, if it has one.
    """

    _host: Host
    _cluster: str
    _kind: Kind
    _namespace: str = ""
    _writing: Json = field(default_factory=dict)

    def subresource(self, name: str) -> Self:
        """Writes to a subresource, which a rule must name."""
        return replace(self, _writing=self._writing | {"subresource": name})

    @property
    def status(self) -> Self:
        """Writes to the `status` subresource."""
        return self.subresource("status")

    @property
    def dry_run(self) -> Self:
        """Has the server check writes without storing them."""
        return replace(self, _writing=self._writing | {"dryRun": True})

    def get(self, name: str, *, fields: list[str] | None = None, live: bool = False) -> Json | None:
        """The object, or None if it does not exist.

        With `fields`, only these dotted paths are read, and other changes do not wake the key. A `live` read asks
        the server, and is not tracked.
        """
        return self._host.get(self._at(), name, {"fields": fields or [], "live": live})

    def items(
        self, *, labels: str = "", matching: str = "", fields: list[str] | None = None, live: bool = False
    ) -> Iterator[Json]:
        """The objects that match a label selector and a selector on any fields, by name, one page at a time."""
        options = {"labelSelector": labels, "fieldSelector": matching, "fields": fields or [], "live": live}
        return self._host.list(self._at(), options)

    def create(self, body: Json) -> Json:
        """`apiVersion` and `kind` are filled in, here and in the other writes."""
        return self._send("create", body)

    def replace(self, body: Json) -> Json:
        """Replaces the whole object, dropping any field that the body lacks. Prefer `update`."""
        return self._send("update", body)

    def apply(self, body: Json, *, force: bool = True) -> Json:
        """Server-side apply. The object is tracked, so drift wakes the key."""
        return self._send("apply", body, force=force)

    def patch(self, name: str, patch: Any, *, type: Literal["merge", "json", "strategic"] = "merge") -> Json:
        """Unless the patch holds `metadata.resourceVersion`, the change wakes this key too."""
        return self._host.write("patch", self._at(), name, patch, self._writing | {"type": type})

    def update(self, held: Json, change: Json | Callable[[Json], object]) -> Json:
        """Changes an object by a merge patch, or by a function that edits a copy, and returns the new version.

        Only the difference is sent, conditional on the version of `held`, and nothing if there is none.
        """
        patch = difference(held, change)
        if not patch:
            return held
        if version := _meta(held, "resourceVersion"):
            patch.setdefault("metadata", {})["resourceVersion"] = version
        return self._host.write("patch", self._at(held), _meta(held, "name"), patch, self._writing)

    def delete(self, held: Json) -> None:
        """Deletes this object, and never a later one of its name. It is fine if it is already gone."""
        try:
            self._host.delete(self._at(held), _meta(held, "name"), self._writing | {"uid": _meta(held, "uid") or None})
        except HostError as error:
            if error.error_class not in (ErrorClass.NOT_FOUND, ErrorClass.CONFLICT):
                raise

    def delete_named(
        self,
        name: str,
        *,
        uid: str | None = None,
        resource_version: str | None = None,
        propagation: Literal["Background", "Foreground", "Orphan"] | None = None,
    ) -> None:
        """Raises `NOT_FOUND` if there is no such object."""
        options = {"uid": uid, "resourceVersion": resource_version, "propagationPolicy": propagation}
        self._host.delete(self._at(), name, self._writing | options)

    def emit(self, held: Json, reason: str, message: str, *, warning: bool = False) -> None:
        """Creates an Event about the object. The manifest needs `Rule.events()`."""
        event = {"type": "Warning" if warning else "Normal", "reason": reason, "message": message}
        self._host.emit(self._at(held), _meta(held, "name"), event | {"uid": _meta(held, "uid")})

    def hold(self, held: Json, finalizer: str, clean_up: Callable[[Json], bool], *, selected: bool) -> Json | None:
        """Returns a live object with the finalizer added, to work on.

        For one that is being deleted or is no longer `selected` it returns None, after calling `clean_up` and, if
        that has finished, removing the finalizer. Pass `request.selected`. The manifest needs the finalizer and the
        verb `patch`.
        """
        finalizers = held["metadata"].get("finalizers", [])
        if selected and not _meta(held, "deletionTimestamp"):
            added = finalizers if finalizer in finalizers else [*finalizers, finalizer]
            return self.update(held, {"metadata": {"finalizers": added}})
        if finalizer in finalizers and clean_up(held):
            # Read again, because the clean-up may have written to the object.
            latest = self._host.get(self._at(held), _meta(held, "name"), {})
            if latest and _meta(latest, "uid") == _meta(held, "uid"):
                others = [name for name in latest["metadata"].get("finalizers", []) if name != finalizer]
                self.update(latest, {"metadata": {"finalizers": others or None}})
        return None

    def _at(self, held: Json | None = None) -> Collection:
        namespace = _meta(held or {}, "namespace") or self._namespace
        return Collection(self._cluster, self._kind.api_version, self._kind.plural, namespace)

    def _send(self, verb: str, body: Json, **options: bool) -> Json:
        whole = {"apiVersion": self._kind.api_version, "kind": self._kind.kind} | body
        return self._host.write(verb, self._at(body), _meta(body, "name"), whole, self._writing | options)


def difference(held: Json, change: Json | Callable[[Json], object]) -> Json:
    if isinstance(change, dict):
        return _merge.between(held, _merge.apply(held, change))
    changed = deepcopy(held)
    change(changed)
    return _merge.between(held, changed)
