"""Write Oarlock plugins in Python: make a `Plugin` named `plugin` in `plugin.py`.

Objects are dictionaries, as in their JSON. The `logging`, `time`, `random` and `secrets` modules work as usual.
Import everything at the top of a module, because a running plugin has no files.
"""

from ._host import ErrorClass, HostError, Json
from .admission import Decision, Review
from .api import Api, Kind
from .fleet import Cluster, Context, Member, Release, Running
from .manifest import EVERYWHERE, HUB, Clusters, Helm, Manifest, Rule, Source, Webhook, members
from .plugin import Plugin, Request, Retry, Terminal

__all__ = [
    "EVERYWHERE",
    "HUB",
    "Api",
    "Cluster",
    "Clusters",
    "Context",
    "Decision",
    "ErrorClass",
    "Helm",
    "HostError",
    "Json",
    "Kind",
    "Manifest",
    "Member",
    "Plugin",
    "Release",
    "Request",
    "Retry",
    "Review",
    "Rule",
    "Running",
    "Source",
    "Terminal",
    "Webhook",
    "members",
]
