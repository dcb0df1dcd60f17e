package oarlock

import (
	"context"
	"encoding/json"

	"oarlock.dev/sdk/internal/host"
)

// Member is an entry of the registry.
type Member struct {
	Name   string            `json:"name"`
	Labels map[string]string `json:"labels"`
	// Ready says whether it answers, Reason its state in CamelCase, and Message what is wrong.
	Ready             bool   `json:"ready"`
	Reason            string `json:"reason"`
	Message           string `json:"message"`
	KubernetesVersion string `json:"kubernetesVersion"`
	Server            string `json:"server"`
	// SecretRef and RegisteredBy are shown to plugins with the registry permission.
	SecretRef    SecretRef `json:"secretRef"`
	RegisteredBy string    `json:"registeredBy"`
	// Draining says that it is about to be removed, once its objects' finalizers are gone.
	Draining bool `json:"draining"`
}

// SecretRef is the key of a Secret on the hub that holds a kubeconfig.
type SecretRef struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Key       string `json:"key"`
}

// Registration is the argument of [Register].
type Registration struct {
	SecretRef SecretRef         `json:"secretRef"`
	Labels    map[string]string `json:"labels,omitempty"`
	// Replace updates the member if this plugin has registered it already.
	Replace bool `json:"replace"`
}

// Members returns those that the grant reaches and the label selector matches, sorted by name. The read is tracked.
func Members(ctx context.Context, selector string) ([]Member, error) {
	members, err := decode[[]Member](host.Of(ctx).Members(encode(options{"labelSelector": selector})))
	if members == nil {
		return nil, err
	}
	return *members, nil
}

// GetMember returns nil if there is no such member, or the grant does not reach it.
func GetMember(ctx context.Context, name string) (*Member, error) {
	return decode[Member](host.Of(ctx).Member(name))
}

// Register adds a member. The manifest needs Registry.
func Register(ctx context.Context, name string, registration Registration) error {
	text, err := json.Marshal(registration)
	if err != nil {
		return err
	}
	return host.Of(ctx).Register(name, text)
}

// Unregister removes a member that this plugin registered.
func Unregister(ctx context.Context, name string) error { return host.Of(ctx).Unregister(name) }

// Release is a Helm release on a member.
//
// While the host runs Helm, a method reports that it is not done. Return from the reconcile then: the key runs again
// when the job ends, and the same call gives the result.
type Release struct{ Cluster, Namespace, Name string }

// ReleaseState is what Helm knows about a release. Values are those that were supplied.
type ReleaseState struct {
	Status     string         `json:"status"`
	Revision   int            `json:"revision"`
	Chart      string         `json:"chart"`
	Version    string         `json:"version"`
	AppVersion string         `json:"appVersion"`
	Values     map[string]any `json:"values"`
}

// Inspect returns the release's state, which is nil if there is no such release. This read is not tracked.
func (r Release) Inspect(ctx context.Context) (state *ReleaseState, done bool, err error) {
	return r.run(ctx, "inspect", nil)
}

// Install installs or upgrades to a chart that the manifest names. The values replace all earlier ones.
func (r Release) Install(ctx context.Context, chart, version string, values any) (state *ReleaseState, done bool, err error) {
	argument, err := json.Marshal(options{"name": chart, "version": version, "values": values})
	if err != nil {
		return nil, false, err
	}
	return r.run(ctx, "install", argument)
}

// Uninstall removes the release. It is fine if there is none.
func (r Release) Uninstall(ctx context.Context) (done bool, err error) {
	_, done, err = r.run(ctx, "uninstall", nil)
	return done, err
}

func (r Release) run(ctx context.Context, action string, argument []byte) (*ReleaseState, bool, error) {
	result, err := host.Of(ctx).Helm(action, host.Release(r), argument)
	state, err := decode[ReleaseState](result, err)
	return state, result != nil && err == nil, err
}
