package tally

import "slices"

// Deployment is the parts of a BundleDeployment that the roll-up reads. It points into the caller's own type.
type Deployment struct {
	Name   string
	Labels Labels
	Spec   *DeploymentSpec
	Status *DeploymentStatus
}

// Labels are those that name a deployment's owner.
type Labels struct {
	Namespace string `json:"fleet.cattle.io/bundle-namespace"`
	GitRepo   string `json:"fleet.cattle.io/repo-name"`
	HelmOp    string `json:"fleet.cattle.io/fleet-helm-name"`
}

// LabelsOf picks them out of all of a deployment's labels.
func LabelsOf(all map[string]string) Labels {
	return Labels{all["fleet.cattle.io/bundle-namespace"], all["fleet.cattle.io/repo-name"], all["fleet.cattle.io/fleet-helm-name"]}
}

// DeploymentSpec is what the roll-up reads of a deployment's spec.
type DeploymentSpec struct {
	DeploymentID       string `json:"deploymentID,omitempty"`
	StagedDeploymentID string `json:"stagedDeploymentID,omitempty"`
}

// DeploymentStatus is what the roll-up reads of a deployment's status.
type DeploymentStatus struct {
	AppliedDeploymentID string         `json:"appliedDeploymentID,omitempty"`
	Conditions          []Condition    `json:"conditions,omitempty"`
	NonModified         bool           `json:"nonModified,omitempty"`
	Ready               bool           `json:"ready,omitempty"`
	ResourceCounts      ResourceCounts `json:"resourceCounts"`
	problems
}

// Clone returns a deep copy.
func (s DeploymentStatus) Clone() DeploymentStatus {
	s.Conditions, s.problems = slices.Clone(s.Conditions), s.problems.clone()
	return s
}

// state runs from best to worst.
type state int

const (
	ready state = iota
	notReady
	outOfSync
	modified
	waitApplied
	errApplied
)

var stateNames = [...]string{"Ready", "NotReady", "OutOfSync", "Modified", "WaitApplied", "ErrApplied"}

func (d *Deployment) isApplied() bool { return d.Status.AppliedDeploymentID == d.Spec.DeploymentID }

func (d *Deployment) state() state {
	switch {
	case !d.isApplied():
		if deployed := findCondition(d.Status.Conditions, "Deployed"); deployed != nil && deployed.Status == "False" {
			return errApplied
		}
		return waitApplied
	case !d.Status.Ready:
		return notReady
	case d.Spec.DeploymentID != d.Spec.StagedDeploymentID:
		return outOfSync
	case !d.Status.NonModified:
		return modified
	}
	return ready
}

func (d *Deployment) message() string {
	for _, kind := range []string{"Deployed", "Installed", "Monitored"} {
		counts := kind != "Installed" || d.isApplied()
		if held := findCondition(d.Status.Conditions, kind); counts && held != nil && held.Message != "" {
			return held.Message
		}
	}
	return ""
}
