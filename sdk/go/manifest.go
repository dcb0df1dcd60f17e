package oarlock

import (
	"encoding/json"
	"strings"
)

// Manifest is what a plugin says of itself. It gets exactly what it requests here.
type Manifest struct {
	// Name is a DNS label.
	Name string `json:"name"`
	// Version is semantic, such as 1.2.0.
	Version string `json:"version"`
	// Reconciles includes the right to get and list each kind there.
	Reconciles  []Source `json:"reconciles,omitempty"`
	Permissions []Rule   `json:"permissions,omitempty"`
	// Finalizers keep their objects among the keys when those stop matching the selectors.
	Finalizers []string `json:"finalizers,omitempty"`
	// Registry requests the right to register and unregister members.
	Registry bool      `json:"registry,omitempty"`
	Helm     *Helm     `json:"helm,omitempty"`
	Webhooks []Webhook `json:"admission,omitempty"`
	// HTTP requests the endpoints that the operator gives the plugin, for net/http.
	HTTP    bool     `json:"http,omitempty"`
	Metrics []Metric `json:"metrics,omitempty"`
}

// Clusters is the hub, some members, or both.
type Clusters struct {
	Hub bool `json:"hub"`
	// Members is a label selector, where "" selects all and nil none.
	Members *string `json:"members"`
}

// OnHub is the hub alone.
func OnHub() Clusters { return Clusters{Hub: true} }

// OnMembers is the members that a label selector matches; "" matches all.
func OnMembers(selector string) Clusters { return Clusters{Members: &selector} }

// Everywhere is the hub and every member.
func Everywhere() Clusters { return Clusters{Hub: true, Members: new(string)} }

// AnyKind is a [Kind] of any type.
type AnyKind interface {
	names() kindNames
	prepareCodec()
}

type kindNames struct{ apiVersion, group, version, resource string }

func (k Kind[T]) names() kindNames {
	group, version, hasGroup := strings.Cut(k.APIVersion, "/")
	if !hasGroup {
		group, version = "", group
	}
	return kindNames{k.APIVersion, group, version, k.Resource}
}

// Source is objects to reconcile. What is left empty matches all.
type Source struct {
	Kind          AnyKind  `json:"-"`
	Clusters      Clusters `json:"clusters"`
	Namespaces    []string `json:"namespaces,omitempty"`
	LabelSelector string   `json:"labelSelector,omitempty"`
	FieldSelector string   `json:"fieldSelector,omitempty"`
	// Fields passes only these dotted paths, as in [API.Fields].
	Fields []string `json:"fields,omitempty"`
	// MemberField is the path of the field that names the member which a hub object is about.
	MemberField string `json:"memberField,omitempty"`
	// WakeOnOwnWrites has a key's own writes wake it too, as they do in controller-runtime.
	WakeOnOwnWrites bool `json:"-"`
}

// MarshalJSON writes it as the WIT describes.
func (s Source) MarshalJSON() ([]byte, error) {
	type plain Source
	var wakeOn options
	if s.WakeOnOwnWrites {
		wakeOn = options{"ownWrites": true}
	}
	return json.Marshal(struct {
		plain
		APIVersion string  `json:"apiVersion"`
		Resource   string  `json:"resource"`
		WakeOn     options `json:"wakeOn,omitempty"`
	}{plain(s), s.Kind.names().apiVersion, s.Kind.names().resource, wakeOn})
}

// Verbs are the methods of [API] that a [Rule] allows. Join them with |.
type Verbs uint8

// Patch also allows [API.Update].
const (
	Get Verbs = 1 << iota
	List
	Create
	Replace
	Patch
	Delete
	DeleteCollection
	Apply = Get | Create | Patch
)

// MarshalJSON writes them as RBAC does.
func (v Verbs) MarshalJSON() ([]byte, error) {
	names := []string{}
	for position, name := range []string{"get", "list", "create", "update", "patch", "delete", "deletecollection"} {
		if v&(1<<position) != 0 {
			names = append(names, name)
		}
	}
	return json.Marshal(names)
}

// Rule is a permission on one kind. What is left empty means all.
type Rule struct {
	Kind        AnyKind  `json:"-"`
	Subresource string   `json:"-"`
	Clusters    Clusters `json:"clusters"`
	Verbs       Verbs    `json:"verbs"`
	Namespaces  []string `json:"namespaces,omitempty"`
	Names       []string `json:"resourceNames,omitempty"`
}

// EventRule allows [API.Emit] on these clusters.
func EventRule(clusters Clusters) Rule {
	return Rule{Kind: Kind[any]{"v1", "Event", "events"}, Clusters: clusters, Verbs: Create}
}

// MarshalJSON writes it as the WIT describes.
func (r Rule) MarshalJSON() ([]byte, error) {
	type plain Rule
	kind := r.Kind.names()
	return json.Marshal(struct {
		plain
		APIGroups []string `json:"apiGroups"`
		Resources []string `json:"resources"`
	}{plain(r), []string{kind.group}, []string{strings.TrimSuffix(kind.resource+"/"+r.Subresource, "/")}})
}

// Helm requests Helm on members, with the charts that the plugin installs.
type Helm struct {
	Clusters Clusters               `json:"clusters"`
	Charts   map[string]ChartSource `json:"charts,omitempty"`
}

// ChartSource has one field set. The operator may configure another source.
type ChartSource struct {
	// URL is that of an archive, with {version} in it.
	URL        string `json:"url,omitempty"`
	Repository string `json:"repository,omitempty"`
	// OCI is an oci:// reference without a tag.
	OCI string `json:"oci,omitempty"`
}

// Webhook is an admission webhook on the hub.
type Webhook struct {
	// Name is a DNS label.
	Name     string
	Kind     AnyKind
	Mutating bool
	// Operations are among CREATE, UPDATE and DELETE. None means the first two.
	Operations []string
	// IgnoreFailures lets requests through when the plugin fails or no host answers.
	IgnoreFailures bool
	// ExemptNamespaces are those in which the webhook is not asked. Exempt kube-system from a webhook on pods or on
	// what they need, so that the cluster can heal while no host answers.
	ExemptNamespaces []string
}

// MarshalJSON writes it as the WIT describes.
func (w Webhook) MarshalJSON() ([]byte, error) {
	kind := w.Kind.names()
	written := map[string]any{
		"name": w.Name, "type": "validating", "failurePolicy": "Fail", "operations": w.Operations,
		"apiGroups": []string{kind.group}, "apiVersions": []string{kind.version}, "resources": []string{kind.resource},
	}
	if len(w.Operations) == 0 {
		written["operations"] = []string{"CREATE", "UPDATE"}
	}
	if w.Mutating {
		written["type"] = "mutating"
	}
	if w.IgnoreFailures {
		written["failurePolicy"] = "Ignore"
	}
	if len(w.ExemptNamespaces) > 0 {
		written["exemptNamespaces"] = w.ExemptNamespaces
	}
	return json.Marshal(written)
}
