"""The roll-up as a Python plugin: `clusterstatus` without its settings, size caps and clean-up, like the Go peer."""

import hashlib
import time
from collections.abc import Iterator

from oarlock import Context, ErrorClass, HostError, Json, Kind, Manifest, Plugin, Request, Rule, Source

FLEET_VERSION = "fleet.cattle.io/v1alpha1"
CLUSTERS = Kind(FLEET_VERSION, "Cluster", "clusters")
DEPLOYMENTS = Kind(FLEET_VERSION, "BundleDeployment", "bundledeployments")
GIT_REPOS = Kind(FLEET_VERSION, "GitRepo", "gitrepos")
HELM_OPS = Kind(FLEET_VERSION, "HelmOp", "helmops")
NAMESPACES = Kind("v1", "Namespace", "namespaces")
FINALIZER = "fleet.cattle.io/cluster-finalizer"

DEPLOYMENT_FIELDS = [
    r"metadata.labels.fleet\.cattle\.io/bundle-namespace",
    r"metadata.labels.fleet\.cattle\.io/fleet-helm-name",
    r"metadata.labels.fleet\.cattle\.io/repo-name",
    "spec.deploymentID",
    "spec.stagedDeploymentID",
    "status.appliedDeploymentID",
    "status.conditions",
    "status.ready",
    "status.nonModified",
    "status.modifiedStatus",
    "status.nonReadyStatus",
    "status.resourceCounts",
]
#: Each state's counter in the summary, from the best state to the worst.
COUNTERS = {
    "Ready": "ready",
    "NotReady": "notReady",
    "OutOfSync": "outOfSync",
    "Modified": "modified",
    "WaitApplied": "waitApplied",
    "ErrApplied": "errApplied",
}
RESOURCE_COUNTS = ("ready", "desiredReady", "waitApplied", "modified", "orphaned", "missing", "unknown", "notReady")
LISTED_DEPLOYMENTS = 10
DESCRIBED_ITEMS = 4

#: By an owner's namespace and name: whether all its deployments are ready.
Owners = dict[tuple[str, str], bool]


def find_condition(status: Json, kind: str) -> Json:
    """The condition of this type, or an empty one."""
    return next((held for held in status.get("conditions") or () if held.get("type") == kind), {})


def set_condition(status: Json, kind: str, message: str) -> None:
    """Makes a condition true exactly when there is no message. Its time moves only when something else does."""
    held, value = find_condition(status, kind), "False" if message else "True"
    if held.get("status") == value and held.get("message", "") == message:
        return
    wanted = {"type": kind, "status": value, "lastUpdateTime": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())}
    if message:
        wanted["message"] = message
    conditions = status.get("conditions") or []
    status["conditions"] = [wanted if old is held else old for old in conditions] if held else [*conditions, wanted]


def is_applied(spec: Json, status: Json) -> bool:
    return (status.get("appliedDeploymentID") or "") == (spec.get("deploymentID") or "")


def state_of(spec: Json, status: Json) -> str:
    if not is_applied(spec, status):
        return "ErrApplied" if find_condition(status, "Deployed").get("status") == "False" else "WaitApplied"
    if not status.get("ready"):
        return "NotReady"
    if (spec.get("deploymentID") or "") != (spec.get("stagedDeploymentID") or ""):
        return "OutOfSync"
    return "Ready" if status.get("nonModified") else "Modified"


def entry_of(name: str, state: str, spec: Json, status: Json) -> Json:
    """What a Cluster's summary says of a deployment that is not ready."""
    kinds = ("Deployed", "Installed", "Monitored") if is_applied(spec, status) else ("Deployed", "Monitored")
    messages = (find_condition(status, kind).get("message") for kind in kinds)
    entry = {
        "name": name,
        "bundleState": state,
        "message": next(filter(None, messages), None),
        "modifiedStatus": status.get("modifiedStatus"),
        "nonReadyStatus": status.get("nonReadyStatus"),
    }
    return {field: value for field, value in entry.items() if value}


def identify(item: Json) -> str:
    kind = ".".join(filter(None, (item.get("kind", "").lower(), item.get("apiVersion", "").partition("/")[0])))
    return f"{kind} {'/'.join(filter(None, (item.get('namespace'), item.get('name'))))}"


def describe_modified(item: Json) -> str:
    if item.get("missing"):
        return "is not owned by us" if item.get("exist") else "missing"
    return "extra" if item.get("delete") else f"modified {item.get('patch', '')}"


def describe_non_ready(item: Json) -> str:
    summary = item.get("summary") or {}
    flags = [word for flag, word in (("transitioning", "progressing"), ("error", "error")) if summary.get(flag)]
    if not flags:
        return str(summary.get("state", ""))
    return f"[{','.join(flags)}] {', '.join(summary.get('message') or ())}".strip()


class Tally:
    """What a Cluster's BundleDeployments add up to."""

    def __init__(self) -> None:
        self.counts = dict.fromkeys(COUNTERS, 0)
        self.resources = dict.fromkeys(RESOURCE_COUNTS, 0)
        self.git_repos: Owners = {}
        self.helm_ops: Owners = {}
        self.listed: list[Json] = []
        #: The entry of the first deployment in each state other than ready.
        self.first: dict[str, Json] = {}

    def add(self, deployment: Json) -> None:
        """Counts a deployment. They must come sorted by name."""
        metadata, spec, status = deployment["metadata"], deployment.get("spec") or {}, deployment.get("status") or {}
        state = state_of(spec, status)
        self.counts[state] += 1
        for name, count in (status.get("resourceCounts") or {}).items():
            if count and name in self.resources:
                self.resources[name] += count
        self.add_owner(metadata.get("labels") or {}, state == "Ready")
        has_room = len(self.listed) < LISTED_DEPLOYMENTS
        if state != "Ready" and (has_room or state not in self.first):
            entry = entry_of(metadata["name"], state, spec, status)
            self.first.setdefault(state, entry)
            if has_room:
                self.listed.append(entry)

    def add_owner(self, labels: dict[str, str], is_ready: bool) -> None:
        owners, name = self.git_repos, labels.get("fleet.cattle.io/repo-name")
        if not name:
            owners, name = self.helm_ops, labels.get("fleet.cattle.io/fleet-helm-name")
        if name and (namespace := labels.get("fleet.cattle.io/bundle-namespace")):
            owners[namespace, name] = is_ready and owners.get((namespace, name), True)

    def write_to(self, status: Json) -> None:
        """Sets all of a status but the counts of owners. It changes no nested value, so a shallow copy will do."""
        ready, total = self.counts["Ready"], sum(self.counts.values())
        counters = {COUNTERS[state]: count for state, count in self.counts.items() if count}
        status["summary"] = {"desiredReady": total, "ready": ready} | counters
        if self.listed:
            status["summary"]["nonReadyResources"] = self.listed
        status["resourceCounts"] = self.resources
        status["display"] = {"readyBundles": f"{ready}/{total}"}
        if not (status.get("agent") or {}).get("lastSeen"):
            status["display"]["state"] = "WaitCheckIn"
        elif self.first:
            status["display"]["state"] = next(state for state in reversed(COUNTERS) if state in self.first)
        set_condition(status, "Ready", "; ".join(sorted(self.problems())))
        if not find_condition(status, "Processed"):
            set_condition(status, "Processed", "")

    def problems(self) -> Iterator[str]:
        """The parts of the Ready condition's message."""
        for state, entry in self.first.items():
            message = f": {entry['message']}" if "message" in entry else ""
            yield f"{state}({self.counts[state]}) [Bundle {entry['name']}{message}]"
            for item in entry.get("modifiedStatus", ())[:DESCRIBED_ITEMS]:
                yield f"{identify(item)} {describe_modified(item)}"
            for item in entry.get("nonReadyStatus", ())[:DESCRIBED_ITEMS]:
                yield f"{identify(item)} {describe_non_ready(item)}"


def count_existing(cx: Context, kind: Kind, owners: Owners) -> tuple[int, int]:
    """How many of the owners exist, and how many of those are ready."""
    # An owner's status changes with every Cluster, so reading it would wake them all.
    readiness = [
        is_ready
        for (namespace, name), is_ready in owners.items()
        if cx.hub.api(kind, namespace).get(name, fields=["metadata.name"])
    ]
    return len(readiness), sum(readiness)


def ensure_namespace(cx: Context, request: Request, name: str | None) -> str:
    """Returns the Cluster's namespace, after naming and creating it if that is needed."""
    if not name:
        digest = hashlib.sha256(f"{request.namespace}::{request.name}".encode()).hexdigest()
        name = f"cluster-{request.namespace}-{request.name}-{digest[:12]}"
    namespaces = cx.hub.api(NAMESPACES)
    if namespaces.get(name, fields=["metadata.name"]):
        return name
    labels = {"fleet.cattle.io/managed": "true"}
    annotations = {"fleet.cattle.io/cluster-namespace": request.namespace, "fleet.cattle.io/cluster": request.name}
    try:
        namespaces.create({"metadata": {"name": name, "labels": labels, "annotations": annotations}})
    except HostError as error:
        if error.error_class != ErrorClass.ALREADY_EXISTS:
            raise
    return name


def reconcile(cx: Context, request: Request) -> None:
    clusters = cx.hub.api(CLUSTERS)
    cluster = request.object and clusters.hold(request.object, FINALIZER, lambda _: True, selected=request.selected)
    if not cluster:
        return
    status = dict(cluster.get("status") or {})
    status["namespace"] = ensure_namespace(cx, request, status.get("namespace"))
    tally = Tally()
    for deployment in cx.hub.api(DEPLOYMENTS, status["namespace"]).items(fields=DEPLOYMENT_FIELDS):
        tally.add(deployment)
    status["desiredReadyGitRepos"], status["readyGitRepos"] = count_existing(cx, GIT_REPOS, tally.git_repos)
    status["desiredReadyHelmOps"], status["readyHelmOps"] = count_existing(cx, HELM_OPS, tally.helm_ops)
    tally.write_to(status)
    if status != cluster.get("status"):
        # Conditional on the version that was read. It costs the server less than a patch.
        clusters.status.replace(cluster | {"status": status})


plugin = Plugin(
    Manifest(
        "rollup-python",
        "1.0.0",
        reconciles=[Source(CLUSTERS, fields=["status"])],
        finalizers=[FINALIZER],
        permissions=[
            Rule(CLUSTERS, ["patch"]),
            Rule(CLUSTERS, ["replace"], subresource="status"),
            Rule(NAMESPACES, ["get", "create"]),
            Rule(DEPLOYMENTS, ["list"]),
            Rule(GIT_REPOS, ["get"]),
            Rule(HELM_OPS, ["get"]),
        ],
    ),
    reconcile=reconcile,
)
