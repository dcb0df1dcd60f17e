package main

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"oarlock.dev/bench/tally"
)

// The types hold the fields that the benchmark's objects have, and so are smaller than Fleet's own.

// object is any kind with a spec and a status, each of which can copy itself.
type object[Spec part[Spec], Status part[Status]] struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec   `json:"spec"`
	Status            Status `json:"status"`
}

type part[T any] interface{ Clone() T }

func (o *object[Spec, Status]) clone() *object[Spec, Status] {
	return &object[Spec, Status]{o.TypeMeta, *o.ObjectMeta.DeepCopy(), o.Spec.Clone(), o.Status.Clone()}
}

func (o *object[Spec, Status]) DeepCopyObject() runtime.Object { return o.clone() }

// list is a list of such objects. Its items are pointers, because the cache would otherwise copy each struct into it.
type list[Spec part[Spec], Status part[Status]] struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []*object[Spec, Status] `json:"items"`
}

func (l *list[Spec, Status]) DeepCopyObject() runtime.Object {
	copied := &list[Spec, Status]{l.TypeMeta, *l.ListMeta.DeepCopy(), make([]*object[Spec, Status], len(l.Items))}
	for i, item := range l.Items {
		copied.Items[i] = item.clone()
	}
	return copied
}

var fleetVersion = schema.GroupVersion{Group: "fleet.cattle.io", Version: "v1alpha1"}

func register[Spec part[Spec], Status part[Status]](kind string) {
	scheme.AddKnownTypeWithName(fleetVersion.WithKind(kind), &object[Spec, Status]{})
	scheme.AddKnownTypeWithName(fleetVersion.WithKind(kind+"List"), &list[Spec, Status]{})
	metav1.AddToGroupVersion(scheme, fleetVersion)
}

type fleetCluster = object[clusterSpec, tally.ClusterStatus]

type clusterSpec struct {
	ClientID         string `json:"clientID,omitempty"`
	KubeConfigSecret string `json:"kubeConfigSecret,omitempty"`
}

func (s clusterSpec) Clone() clusterSpec { return s }

type deployment = object[deploymentSpec, deploymentStatus]

func readDeployment(d *deployment) tally.Deployment {
	return tally.Deployment{Name: d.Name, Labels: tally.LabelsOf(d.Labels), Spec: &d.Spec.DeploymentSpec, Status: &d.Status.DeploymentStatus}
}

type deploymentSpec struct {
	tally.DeploymentSpec
	Options       options `json:"options"`
	StagedOptions options `json:"stagedOptions"`
}

func (s deploymentSpec) Clone() deploymentSpec {
	s.Options.Helm.Values = maps.Clone(s.Options.Helm.Values)
	s.StagedOptions.Helm.Values = maps.Clone(s.StagedOptions.Helm.Values)
	return s
}

type options struct {
	DefaultNamespace string `json:"defaultNamespace,omitempty"`
	Helm             struct {
		Chart       string            `json:"chart,omitempty"`
		ReleaseName string            `json:"releaseName,omitempty"`
		Version     string            `json:"version,omitempty"`
		Values      map[string]string `json:"values,omitempty"`
	} `json:"helm"`
}

type deploymentStatus struct {
	tally.DeploymentStatus
	Display struct {
		Deployed  string `json:"deployed,omitempty"`
		Monitored string `json:"monitored,omitempty"`
		State     string `json:"state,omitempty"`
	} `json:"display"`
	Release   string           `json:"release,omitempty"`
	Resources []tally.Resource `json:"resources,omitempty"`
}

func (s deploymentStatus) Clone() deploymentStatus {
	s.DeploymentStatus, s.Resources = s.DeploymentStatus.Clone(), slices.Clone(s.Resources)
	return s
}
