"""The host's calls, as a strict fake checks and answers them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from .. import _field_selector, _merge, _serial_batch
from .._host import Call, Collection, ErrorClass, Host, HostError, Json
from . import label_selector, projection, source
from .faults import Faults
from .grant import ClusterRef, Grant
from .store import Place, Store, invalid, meta

# The manifest's names for the calls that RBAC names otherwise.
_IN_MANIFEST = {"update": "replace"}


@dataclass
class State:
    """What a strict fake keeps between runs of the plugin."""

    manifest: Json
    store: Store = field(default_factory=Store)
    faults: Faults = field(default_factory=Faults)

    def has_status(self, place: Place) -> bool:
        """Whether the kind has the status subresource. The fake has no CRDs, so for those it goes by the manifest."""
        return _field_selector.is_built_in(place.group) or Grant(self.manifest).names_status_of(place)

    def put(self, place: Place, given: Json) -> None:
        self.store.put(place, given, has_status=self.has_status(place))

    def patch(self, place: Place, patch: Json) -> None:
        """Changes an object as another client would."""
        self.put(place, _merge.apply(self.existing(place), patch))

    def existing(self, place: Place) -> Json:
        held = self.store.get(place)
        if held is None:
            raise AssertionError(f"the fake has no {place}")
        return held


class StrictHost:
    """Serves one run of the plugin. `loose` answers the calls that are not about objects, once they are allowed."""

    def __init__(self, state: State, loose: Host, writes: list[str], *, is_admitting: bool = False) -> None:
        self._state, self._loose, self._writes, self._is_admitting = state, loose, writes, is_admitting
        self._manifest, self._store, self._grant = state.manifest, state.store, Grant(state.manifest)

    def request(self, at: Collection, name: str) -> tuple[Json | None, bool]:
        cluster = self._cluster(at.cluster)
        try:
            self._check_ready(cluster)
        except HostError as error:
            raise AssertionError(f"the host would not reconcile {Place.of(at, name)}: {error}") from None
        return source.request(self._manifest, self._store, cluster, at, name)

    def _cluster(self, name: str) -> ClusterRef:
        member = self._loose.member(name)
        if member and name in self._state.faults.unreachable:
            member |= {"ready": False, "reason": "Unreachable"}
        return ClusterRef(name, member)

    def _check_ready(self, cluster: ClusterRef) -> None:
        if cluster.name and cluster.member is None:
            raise HostError(ErrorClass.UNAVAILABLE, "ClusterUnknown", f"{cluster} is not registered")
        if cluster.name in self._state.faults.unreachable or (cluster.member and not cluster.member["ready"]):
            raise HostError(ErrorClass.UNAVAILABLE, "ClusterUnreachable", f"{cluster} is not ready")

    def _require(self, is_granted: bool, attempt: str) -> None:
        if not is_granted:
            message = f"plugin {self._manifest['name']} may not {attempt}: its manifest must request that"
            raise HostError(ErrorClass.DENIED, "NotGranted", message)

    def _check_may_change(self) -> None:
        if self._is_admitting:
            raise HostError(ErrorClass.DENIED, "NotGranted", "admission may read, but change nothing")

    @contextmanager
    def _call(self, verb: str, place: Place, needs: Sequence[str], subresource: str = "") -> Iterator[None]:
        """Surrounds a call to a cluster with its checks, and with the failure that the test has prepared for it."""
        if verb not in ("get", "list"):
            self._check_may_change()
        cluster = self._cluster(place.cluster)
        for needed in needs:
            # Reading an object back is a right on the object, whichever part is written.
            part = "" if needed == "get" and verb != "get" else subresource
            resource = f"{place.resource}/{part}".rstrip("/")
            scope = f"in {place.namespace}" if place.namespace else "cluster-wide"
            self._require(self._grant.allows(cluster, needed, place, part), f"{needed} {resource} {scope} on {cluster}")
        self._check_ready(cluster)
        self._store.check_scope(place, is_list=verb == "list")
        error = self._state.faults.take_error(verb, place)
        if error and error.error_class != ErrorClass.OUTCOME_UNKNOWN:
            raise error
        if verb != "get":
            for patch in self._state.faults.patches.pop(place, []):
                self._state.patch(place, patch)
        try:
            yield
        except HostError:
            if not error:
                raise
        if error:
            raise error

    def _select(self, at: Collection, options: Json) -> list[Json]:
        has_labels = label_selector.parse(options["labelSelector"])
        objects = [held for held in self._store.in_collection(Place.of(at)) if has_labels(meta(held, "labels") or {})]
        return _field_selector.select(options["fieldSelector"], at, objects)

    def _delete(self, place: Place, options: Json) -> None:
        self._store.delete(place, options)
        if not options.get("dryRun"):
            self._writes.append(f"delete {place}")

    def get(self, at: Collection, name: str, options: Json) -> Json | None:
        with self._call("get", _named(at, name), ["get"], options.get("subresource", "")):
            if "subresource" in options:
                return self._loose.get(at, name, options)
            project, held = projection.parse(options.get("fields", [])), self._store.get(Place.of(at, name))
            return held and project(held)

    def list(self, at: Collection, options: Json) -> Iterator[Json]:
        with self._call("list", Place.of(at), ["list"]):
            return map(projection.parse(options["fields"]), self._select(at, options))

    def write(self, verb: str, at: Collection, name: str, body: Any, options: Json) -> Json:
        assert isinstance(body, dict), "the fake knows no JSON patches"
        if verb == "create" and not name and meta(body, "generateName"):
            name = f"{meta(body, 'generateName')}{len(self._writes)}"
        # Only a review, such as SubjectAccessReview, is created without a name.
        is_review = verb == "create" and at.resource.endswith("reviews")
        place, subresource = Place.of(at) if is_review else _named(at, name), options.get("subresource", "")
        for key, expected in [("namespace", at.namespace), ("name", name)]:
            if meta(body, key) and meta(body, key) != expected:
                raise invalid(f"metadata.{key} in the body differs from the call's")
        needs = ["patch", "get"] if verb == "apply" else [verb]
        may_create = verb == "update" or (verb == "apply" and self._store.get(place) is None)
        if may_create and not subresource and not meta(body, "uid"):
            needs.append("create")
        with self._call(_IN_MANIFEST.get(verb, verb), place, needs, subresource):
            if is_review:
                return body
            written, is_sent = self._store.write(verb, place, body, options, has_status=self._state.has_status(place))
            if is_sent:
                self._writes.append(f"{verb} {place}")
            return written

    def delete(self, at: Collection, name: str, options: Json) -> None:
        with self._call("delete", _named(at, name), ["delete"], options.get("subresource", "")):
            self._delete(Place.of(at, name), options)

    def delete_collection(self, at: Collection, options: Json) -> None:
        with self._call("delete_collection", Place.of(at), ["deletecollection"]):
            for held in self._select(at, options):
                self._delete(Place.of(at, meta(held, "name")), options)

    def emit(self, at: Collection, name: str, event: Json) -> None:
        with self._call("create", Place(at.cluster, "", "events", at.namespace or "default", ""), ["create"]):
            self._loose.emit(at, name, event)

    def resolve(self, cluster: str, api_version: str, kind: str) -> Json:
        target = self._cluster(cluster)
        is_granted = self._grant.reaches_group(target, api_version.rpartition("/")[0])
        self._require(is_granted, f"discover the kinds of {api_version} on {target}")
        self._check_ready(target)
        return self._loose.resolve(cluster, api_version, kind)

    def batch(self, calls: Sequence[Call]) -> Sequence[Any]:
        return _serial_batch.run(self, calls)

    def members(self, selector: str) -> Iterator[Json]:
        has_labels = label_selector.parse(selector)
        self._require(self._grant.reaches_members(), "see members")
        clusters = map(self._cluster, sorted(member["name"] for member in self._loose.members("")))
        seen = [cluster.member for cluster in clusters if cluster.member and self._grant.sees(cluster)]
        hidden = {} if self._manifest["registry"] else {"secretRef": None, "registeredBy": None}
        return (member | hidden for member in seen if has_labels(member["labels"]))

    def member(self, name: str) -> Json | None:
        return next((member for member in self.members("") if member["name"] == name), None)

    def register(self, name: str, registration: Json) -> None:
        self._check_may_change()
        self._require(self._manifest["registry"], "register or unregister members")
        self._loose.register(name, registration)

    def unregister(self, name: str) -> None:
        self._check_may_change()
        self._require(self._manifest["registry"], "register or unregister members")
        self._loose.unregister(name)

    def helm(self, action: str, release: tuple[str, str, str], argument: Json) -> tuple[bool, Json | None]:
        self._check_may_change()
        cluster, helm = self._cluster(release[0]), self._manifest["helm"]
        self._require(bool(helm) and cluster.is_among(helm["clusters"]), f"use Helm on {cluster}")
        if action == "install":
            self._require(argument["name"] in helm["charts"], f"install the chart {argument['name']}")
        self._check_ready(cluster)
        return self._loose.helm(action, release, argument)

    def settings(self) -> Json:
        return self._loose.settings()

    def send(self, head: Json, body: bytes) -> tuple[Json, bytes]:
        if head["method"] not in ("GET", "HEAD"):
            self._check_may_change()
        self._require(self._manifest["http"], "send HTTP requests")
        return self._loose.send(head, body)

    def record(self, metric: str, labels: dict[str, str], value: float) -> None:
        declared = {spec["name"]: spec["labels"] for spec in self._manifest["metrics"]}
        self._require(metric in declared, f"record the metric {metric}")
        if set(labels) != set(declared[metric]):
            raise invalid(f"the metric {metric} needs exactly the labels {declared[metric]}")
        self._loose.record(metric, labels, value)


def _named(at: Collection, name: str) -> Place:
    if not name:
        raise invalid(f"the call to {at.resource} needs a name")
    return Place.of(at, name)
