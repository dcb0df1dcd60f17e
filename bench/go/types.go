package main

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The types hold the fields that the benchmark's objects have, and so are smaller than Fleet's own.

// object is any kind with a spec and a status, each of which can copy itself.
type object[Spec part[Spec], Status part[Status]] struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec   `json:"spec"`
	Status            Status `json:"status"`
}

type part[T any] interface{ clone() T }

func (o *object[Spec, Status]) clone() *object[Spec, Status] {
	return &object[Spec, Status]{o.TypeMeta, *o.ObjectMeta.DeepCopy(), o.Spec.clone(), o.Status.clone()}
}

func (o *object[Spec, Status]) DeepCopyObject() runtime.Object { return o.clone() }

type list[Spec part[Spec], Status part[Status]] struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []object[Spec, Status] `json:"items"`
}

func (l *list[Spec, Status]) DeepCopyObject() runtime.Object {
	copied := &list[Spec, Status]{l.TypeMeta, *l.ListMeta.DeepCopy(), make([]object[Spec, Status], len(l.Items))}
	for i := range l.Items {
		copied.Items[i] = *l.Items[i].clone()
	}
	return copied
}

type (
	fleetCluster   = object[clusterSpec, clusterStatus]
	deployment     = object[deploymentSpec, deploymentStatus]
	deploymentList = list[deploymentSpec, deploymentStatus]
)

var fleetVersion = schema.GroupVersion{Group: "fleet.cattle.io", Version: "v1alpha1"}

func register[Spec part[Spec], Status part[Status]](kind string) {
	scheme.AddKnownTypeWithName(fleetVersion.WithKind(kind), &object[Spec, Status]{})
	scheme.AddKnownTypeWithName(fleetVersion.WithKind(kind+"List"), &list[Spec, Status]{})
	metav1.AddToGroupVersion(scheme, fleetVersion)
}

type clusterSpec struct {
	ClientID         string `json:"clientID,omitempty"`
	KubeConfigSecret string `json:"kubeConfigSecret,omitempty"`
}

func (s clusterSpec) clone() clusterSpec { return s }

type clusterStatus struct {
	Agent struct {
		LastSeen  string `json:"lastSeen,omitempty"`
		Namespace string `json:"namespace,omitempty"`
	} `json:"agent"`
	AgentEnvVarsHash     string         `json:"agentEnvVarsHash,omitempty"`
	AgentMigrated        bool           `json:"agentMigrated,omitempty"`
	AgentResourcesHash   string         `json:"agentResourcesHash,omitempty"`
	APIServerCAHash      string         `json:"apiServerCAHash,omitempty"`
	APIServerURL         string         `json:"apiServerURL,omitempty"`
	Conditions           []condition    `json:"conditions,omitempty"`
	DesiredReadyGitRepos int            `json:"desiredReadyGitRepos"`
	DesiredReadyHelmOps  int            `json:"desiredReadyHelmOps"`
	Display              display        `json:"display"`
	Namespace            string         `json:"namespace,omitempty"`
	ReadyGitRepos        int            `json:"readyGitRepos"`
	ReadyHelmOps         int            `json:"readyHelmOps"`
	ResourceCounts       resourceCounts `json:"resourceCounts"`
	Summary              summary        `json:"summary"`
}

func (s clusterStatus) clone() clusterStatus {
	s.Conditions = slices.Clone(s.Conditions)
	s.Summary.NonReadyResources = slices.Clone(s.Summary.NonReadyResources)
	for i := range s.Summary.NonReadyResources {
		s.Summary.NonReadyResources[i].problems = s.Summary.NonReadyResources[i].problems.clone()
	}
	return s
}

type display struct {
	ReadyBundles string `json:"readyBundles,omitempty"`
	Deployed     string `json:"deployed,omitempty"`
	Monitored    string `json:"monitored,omitempty"`
	State        string `json:"state,omitempty"`
}

type summary struct {
	DesiredReady      int        `json:"desiredReady"`
	Ready             int        `json:"ready"`
	NotReady          int        `json:"notReady,omitempty"`
	OutOfSync         int        `json:"outOfSync,omitempty"`
	Modified          int        `json:"modified,omitempty"`
	WaitApplied       int        `json:"waitApplied,omitempty"`
	ErrApplied        int        `json:"errApplied,omitempty"`
	NonReadyResources []nonReady `json:"nonReadyResources,omitempty"`
}

type nonReady struct {
	Name        string `json:"name"`
	BundleState string `json:"bundleState"`
	Message     string `json:"message,omitempty"`
	problems
}

type condition struct {
	Type           string `json:"type"`
	Status         string `json:"status"`
	LastUpdateTime string `json:"lastUpdateTime,omitempty"`
	Reason         string `json:"reason,omitempty"`
	Message        string `json:"message,omitempty"`
}

type resourceCounts struct {
	Ready        int `json:"ready"`
	DesiredReady int `json:"desiredReady"`
	WaitApplied  int `json:"waitApplied"`
	Modified     int `json:"modified"`
	Orphaned     int `json:"orphaned"`
	Missing      int `json:"missing"`
	Unknown      int `json:"unknown"`
	NotReady     int `json:"notReady"`
}

type deploymentSpec struct {
	DeploymentID       string  `json:"deploymentID,omitempty"`
	StagedDeploymentID string  `json:"stagedDeploymentID,omitempty"`
	Options            options `json:"options"`
	StagedOptions      options `json:"stagedOptions"`
}

func (s deploymentSpec) clone() deploymentSpec {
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
	AppliedDeploymentID string         `json:"appliedDeploymentID,omitempty"`
	Conditions          []condition    `json:"conditions,omitempty"`
	Display             display        `json:"display"`
	NonModified         bool           `json:"nonModified,omitempty"`
	Ready               bool           `json:"ready,omitempty"`
	Release             string         `json:"release,omitempty"`
	ResourceCounts      resourceCounts `json:"resourceCounts"`
	Resources           []resource     `json:"resources,omitempty"`
	problems
}

func (s deploymentStatus) clone() deploymentStatus {
	s.Conditions, s.Resources, s.problems = slices.Clone(s.Conditions), slices.Clone(s.Resources), s.problems.clone()
	return s
}

type problems struct {
	ModifiedStatus []modifiedResource `json:"modifiedStatus,omitempty"`
	NonReadyStatus []nonReadyResource `json:"nonReadyStatus,omitempty"`
}

func (p problems) clone() problems {
	p.ModifiedStatus, p.NonReadyStatus = slices.Clone(p.ModifiedStatus), slices.Clone(p.NonReadyStatus)
	for i := range p.NonReadyStatus {
		p.NonReadyStatus[i].Summary.Message = slices.Clone(p.NonReadyStatus[i].Summary.Message)
	}
	return p
}

type resource struct {
	APIVersion string `json:"apiVersion,omitempty"`
	Kind       string `json:"kind,omitempty"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name,omitempty"`
	CreatedAt  string `json:"createdAt,omitempty"`
}

type modifiedResource struct {
	resource
	Missing bool   `json:"missing,omitempty"`
	Exist   bool   `json:"exist,omitempty"`
	Delete  bool   `json:"delete,omitempty"`
	Patch   string `json:"patch,omitempty"`
}

type nonReadyResource struct {
	resource
	Summary struct {
		State         string   `json:"state,omitempty"`
		Error         bool     `json:"error,omitempty"`
		Transitioning bool     `json:"transitioning,omitempty"`
		Message       []string `json:"message,omitempty"`
	} `json:"summary"`
}
