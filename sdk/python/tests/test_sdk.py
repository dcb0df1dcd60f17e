import json
import random

import pytest

from oarlock import ErrorClass, HostError, Kind, Manifest, Member, Plugin, Rule, _merge
from oarlock.testing import Fake

THINGS = Kind("example.com/v1", "Thing", "things")


def test_a_finalizer_surrounds_the_work_and_updates_send_only_changes():
    def reconcile(cx, request):
        things = cx.hub.api(THINGS)
        if thing := things.hold(request.object, "own", lambda _: not cx.members("busy=yes"), selected=request.selected):
            things.update(thing, lambda thing: thing.update(size=True))

    plugin, fake = Plugin(Manifest("p", "1.0.0"), reconcile), Fake(members=[Member("east", {"busy": "yes"})])
    fake.add(THINGS, {"metadata": {"namespace": "n", "name": "a", "finalizers": ["other"]}, "size": 1})
    for _ in range(2):
        fake.reconcile(plugin, THINGS, "n", "a")
    thing = fake.get(THINGS, "n", "a")
    assert thing["size"] is True and fake.writes == ["patch things n/a"] * 2

    fake.add(THINGS, _merge.apply(thing, {"metadata": {"deletionTimestamp": "now"}}))
    for finalizers in (["other", "own"], ["other"]):
        fake.reconcile(plugin, THINGS, "n", "a")
        assert fake.get(THINGS, "n", "a")["metadata"]["finalizers"] == finalizers
        fake.members.clear()


def test_the_fake_selects_and_fails_as_the_host_does():
    def reconcile(cx, request):
        things = cx.hub.api(THINGS, "n")
        assert [thing["metadata"]["name"] for thing in things.items(labels="a!=1", matching="spec.b=2")] == ["1"]
        things.create({"metadata": {"name": "1"}})

    fake = Fake()
    for name, (a, b) in enumerate([(1, 2), (0, 2), (0, 3)]):
        fake.add(THINGS, {"metadata": {"namespace": "n", "name": str(name), "labels": {"a": str(a)}}, "spec": {"b": b}})
    with pytest.raises(HostError) as raised:
        fake.reconcile(Plugin(Manifest("p", "1.0.0"), reconcile), THINGS, "n", "0")
    assert raised.value.error_class == ErrorClass.ALREADY_EXISTS


def test_one_name_without_its_list_is_one_name():
    rule = Rule(THINGS, "apply", namespaces="web").to_json()
    assert (rule["verbs"], rule["namespaces"]) == (["create", "get", "patch"], ["web"])


def test_a_patch_turns_one_object_into_the_other():
    def any_object(depth):
        values = [lambda: 1, lambda: True, lambda: ["x"]] + [lambda: any_object(depth - 1)] * depth
        return {chance.choice("abc"): chance.choice(values)() for _ in range(chance.randrange(4))}

    for seed in range(1000):
        chance = random.Random(seed)
        before, after = any_object(2), any_object(2)
        patched = _merge.apply(before, _merge.between(before, after))
        assert json.dumps(patched, sort_keys=True) == json.dumps(after, sort_keys=True), seed
        assert not _merge.between(patched, after), seed
