package oarlocktest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	oarlock "oarlock.dev/sdk"
	"oarlock.dev/sdk/internal/host"
	"oarlock.dev/sdk/internal/merge"
	"oarlock.dev/sdk/internal/transport"
)

// strictHost checks and answers the calls of one run of the plugin.
// asHost answers those that are not about objects, once they are allowed.
type strictHost struct {
	asHost
	*strictState
	isAdmitting bool
}

// access is a call to a cluster, with the RBAC verbs that it needs.
type access struct {
	function    string
	at          location
	subresource string
	needs       []string
}

func (h strictHost) cluster(name string) clusterRef {
	for _, member := range h.fake.Members {
		if member.Name == name {
			if h.faults.unreachable[name] {
				member.Ready, member.Reason = false, "Unreachable"
			}
			return clusterRef{name, &member}
		}
	}
	return clusterRef{name: name}
}

func (h strictHost) checkReady(cluster clusterRef) error {
	switch {
	case cluster.name != oarlock.Hub && cluster.member == nil:
		return &oarlock.Error{Class: oarlock.Unavailable, Reason: "ClusterUnknown", Message: cluster.String() + " is not registered"}
	case h.faults.unreachable[cluster.name] || cluster.member != nil && !cluster.member.Ready:
		return &oarlock.Error{Class: oarlock.Unavailable, Reason: "ClusterUnreachable", Message: cluster.String() + " is not ready"}
	}
	return nil
}

func (h strictHost) require(isGranted bool, attempt string) error {
	if isGranted {
		return nil
	}
	message := fmt.Sprintf("plugin %s may not %s: its manifest must request that", h.grant.Name, attempt)
	return &oarlock.Error{Class: oarlock.Denied, Reason: "NotGranted", Message: message}
}

func (h strictHost) checkMayChange(changes bool) error {
	if changes && h.isAdmitting {
		return &oarlock.Error{Class: oarlock.Denied, Reason: "NotGranted", Message: "admission may read, but change nothing"}
	}
	return nil
}

// call surrounds a call to a cluster with its checks, and with the failure that the test has prepared for it.
func (h strictHost) call(a access, work func() error) error {
	cluster, isWrite := h.cluster(a.at.cluster), a.function != "get" && a.function != "list"
	err, scope := h.checkMayChange(isWrite), "cluster-wide"
	if a.at.namespace != "" {
		scope = "in " + a.at.namespace
	}
	for _, verb := range a.needs {
		part := a.subresource
		// Reading an object back is a right on the object, whichever part is written.
		if verb == "get" && isWrite {
			part = ""
		}
		attempt := fmt.Sprintf("%s %s %s on %s", verb, strings.TrimSuffix(a.at.resource+"/"+part, "/"), scope, cluster)
		err = cmp.Or(err, h.require(h.grant.allows(cluster, verb, a.at, part), attempt))
	}
	if err = cmp.Or(err, h.checkReady(cluster), h.store.checkScope(a.at, a.function == "list")); err != nil {
		return err
	}
	prepared := h.faults.takeError(a.function, a.at)
	if prepared != nil && prepared.Class != oarlock.OutcomeUnknown {
		return prepared
	}
	if isWrite {
		for _, patch := range h.faults.patches[a.at] {
			h.patch(a.at, patch)
		}
		delete(h.faults.patches, a.at)
	}
	if err = work(); prepared != nil {
		return prepared
	}
	return err
}

// callNamed is call, for a function that needs an object's name.
func (h strictHost) callNamed(a access, work func() error) error {
	if a.at.name == "" {
		return invalid("the call to %s needs a name", a.at.resource)
	}
	return h.call(a, work)
}

func (h strictHost) selected(at host.Collection, options callOptions) ([]merge.Object, error) {
	return selectObjects(options.LabelSelector, options.FieldSelector, at, h.store.inCollection(locate(at, "")))
}

func (h strictHost) note(verb string, at location) {
	h.fake.Writes = append(h.fake.Writes, verb+" "+at.String())
}

func (h strictHost) remove(at location, options callOptions) error {
	err := h.store.delete(at, options)
	if err == nil && !options.DryRun {
		h.note("delete", at)
	}
	return err
}

func (h strictHost) Get(in host.Collection, name string, text []byte) ([]byte, error) {
	var reply []byte
	at, options := locate(in, name), parse(text)
	err := h.callNamed(access{"get", at, options.Subresource, []string{"get"}}, func() error {
		fields, err := parseProjection(options.Fields)
		if options.Subresource != "" {
			reply, err = h.asHost.Get(in, name, text)
		} else if held := h.store.objects[at]; held != nil {
			reply = must(json.Marshal(fields.of(held)))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return reply, nil
}

func (h strictHost) List(in host.Collection, text []byte, yield func([]byte) bool) error {
	options, page := parse(text), []any{}
	err := h.call(access{"list", locate(in, ""), "", []string{"list"}}, func() error {
		fields, fieldsErr := parseProjection(options.Fields)
		objects, err := h.selected(in, options)
		for _, object := range objects {
			page = append(page, fields.of(object))
		}
		return cmp.Or(fieldsErr, err)
	})
	if err == nil {
		yield(must(json.Marshal(page)))
	}
	return err
}

func (h strictHost) Write(verb string, in host.Collection, name string, text, optionsText []byte) ([]byte, error) {
	options := parse(optionsText)
	if options.Type == string(oarlock.JSONPatch) {
		panic("the fake knows no JSON patches")
	}
	body := must(merge.Decode(text))
	if prefix := merge.Meta(body, "generateName"); verb == "create" && name == "" && prefix != "" {
		name = fmt.Sprint(prefix, len(h.fake.Writes))
	}
	for field, expected := range map[string]string{"namespace": in.Namespace, "name": name} {
		if given := merge.Meta(body, field); given != "" && given != expected {
			return nil, invalid("metadata.%s in the body differs from the call's", field)
		}
	}
	a := access{verb, locate(in, name), options.Subresource, []string{verb}}
	if verb == "apply" {
		a.needs = []string{"patch", "get"}
	}
	if a.subresource == "" && merge.Meta(body, "uid") == "" && (verb == "update" || verb == "apply" && h.store.objects[a.at] == nil) {
		a.needs = append(a.needs, "create")
	}
	// Only a review, such as SubjectAccessReview, is created without a name.
	if verb == "create" && strings.HasSuffix(in.Resource, "reviews") {
		if err := h.call(a, func() error { return nil }); err != nil {
			return nil, err
		}
		return text, nil
	}
	var reply merge.Object
	err := h.callNamed(a, func() (err error) {
		var isSent bool
		if reply, isSent, err = h.store.write(verb, a.at, body, options, h.hasStatus(a.at)); isSent {
			h.note(verb, a.at)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return json.Marshal(reply)
}

func (h strictHost) Delete(in host.Collection, name string, text []byte) error {
	at, options := locate(in, name), parse(text)
	return h.callNamed(access{"delete", at, options.Subresource, []string{"delete"}}, func() error { return h.remove(at, options) })
}

func (h strictHost) DeleteCollection(in host.Collection, text []byte) error {
	return h.call(access{"delete-collection", locate(in, ""), "", []string{"deletecollection"}}, func() error {
		objects, err := h.selected(in, parse(text))
		for _, object := range objects {
			err = cmp.Or(err, h.remove(locate(in, merge.Meta(object, "name")), parse(text)))
		}
		return err
	})
}

func (h strictHost) Emit(about host.Collection, name string, event []byte) error {
	events := location{cluster: about.Cluster, resource: "events", namespace: cmp.Or(about.Namespace, "default")}
	return h.call(access{"create", events, "", []string{"create"}}, func() error { return h.asHost.Emit(about, name, event) })
}

func (h strictHost) Resolve(name, apiVersion, kind string) ([]byte, error) {
	cluster := h.cluster(name)
	attempt := fmt.Sprintf("discover the kinds of %s on %s", apiVersion, cluster)
	if err := cmp.Or(h.require(h.grant.reachesGroup(cluster, groupOf(apiVersion)), attempt), h.checkReady(cluster)); err != nil {
		return nil, err
	}
	return h.asHost.Resolve(name, apiVersion, kind)
}

func (h strictHost) Batch(calls []host.Call) []host.Result { return runSerially(h, calls) }

// seenMembers returns the members that the grant reaches, sorted by name.
func (h strictHost) seenMembers() (seen []oarlock.Member, err error) {
	for _, member := range h.fake.Members {
		if cluster := h.cluster(member.Name); h.grant.reaches(cluster.isAmong) {
			if !h.grant.Registry {
				cluster.member.SecretRef, cluster.member.RegisteredBy = oarlock.SecretRef{}, ""
			}
			seen = append(seen, *cluster.member)
		}
	}
	slices.SortFunc(seen, func(a, b oarlock.Member) int { return cmp.Compare(a.Name, b.Name) })
	return seen, h.require(h.grant.reaches(func(clusters oarlock.Clusters) bool { return clusters.Members != nil }), "see members")
}

func (h strictHost) Members(text []byte) ([]byte, error) {
	selector, selectorErr := parseLabelSelector(parse(text).LabelSelector)
	seen, err := h.seenMembers()
	if err = cmp.Or(selectorErr, err); err != nil {
		return nil, err
	}
	return json.Marshal(slices.DeleteFunc(seen, func(member oarlock.Member) bool { return !selector.matches(member.Labels) }))
}

func (h strictHost) Member(name string) ([]byte, error) {
	seen, err := h.seenMembers()
	for _, member := range seen {
		if member.Name == name {
			return json.Marshal(member)
		}
	}
	return nil, err
}

func (h strictHost) checkMayRegister() error {
	return cmp.Or(h.checkMayChange(true), h.require(h.grant.Registry, "register or unregister members"))
}

func (h strictHost) Register(name string, registration []byte) error {
	if err := h.checkMayRegister(); err != nil {
		return err
	}
	return h.asHost.Register(name, registration)
}

func (h strictHost) Unregister(name string) error {
	if err := h.checkMayRegister(); err != nil {
		return err
	}
	return h.asHost.Unregister(name)
}

func (h strictHost) Helm(action string, release host.Release, argument []byte) ([]byte, error) {
	cluster := h.cluster(release.Cluster)
	err := cmp.Or(h.checkMayChange(true), h.require(cluster.isAmong(h.grant.Helm.Clusters), "use Helm on "+cluster.String()))
	if action == "install" {
		var chart namedEntry
		must(0, json.Unmarshal(argument, &chart))
		_, isNamed := h.grant.Helm.Charts[chart.Name]
		err = cmp.Or(err, h.require(isNamed, "install the chart "+chart.Name))
	}
	if err = cmp.Or(err, h.checkReady(cluster)); err != nil {
		return nil, err
	}
	return h.asHost.Helm(action, release, argument)
}

func (h strictHost) Send(head, body []byte) ([]byte, []byte, error) {
	var sent transport.Head
	must(0, json.Unmarshal(head, &sent))
	changes := sent.Method != http.MethodGet && sent.Method != http.MethodHead
	if err := cmp.Or(h.checkMayChange(changes), h.require(h.grant.HTTP, "send HTTP requests")); err != nil {
		return nil, nil, err
	}
	if h.fake.HTTP == nil {
		return nil, nil, &oarlock.Error{Class: oarlock.Denied, Reason: "NotGranted", Message: "the fake has no endpoint: set Fake.HTTP"}
	}
	return h.asHost.Send(head, body)
}

func (h strictHost) Record(name string, labels []byte, value float64) error {
	position := slices.IndexFunc(h.grant.Metrics, func(metric oarlock.Metric) bool { return metric.Name == name })
	if err := h.require(position >= 0, "record the metric "+name); err != nil {
		return err
	}
	declared := slices.Sorted(slices.Values(h.grant.Metrics[position].Labels))
	if !slices.Equal(declared, slices.Sorted(maps.Keys(must(merge.Decode(labels))))) {
		return invalid("the metric %s needs exactly the labels %q", name, declared)
	}
	return h.asHost.Record(name, labels, value)
}
