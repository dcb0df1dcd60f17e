package tally

import (
	"slices"
	"time"
)

// ClusterStatus has all the fields that the benchmark's Clusters have, because it is written back whole.
type ClusterStatus struct {
	Agent struct {
		LastSeen  string `json:"lastSeen,omitempty"`
		Namespace string `json:"namespace,omitempty"`
	} `json:"agent,omitzero"`
	AgentEnvVarsHash     string         `json:"agentEnvVarsHash,omitempty"`
	AgentMigrated        bool           `json:"agentMigrated,omitempty"`
	AgentResourcesHash   string         `json:"agentResourcesHash,omitempty"`
	APIServerCAHash      string         `json:"apiServerCAHash,omitempty"`
	APIServerURL         string         `json:"apiServerURL,omitempty"`
	Conditions           []Condition    `json:"conditions,omitempty"`
	DesiredReadyGitRepos int            `json:"desiredReadyGitRepos"`
	DesiredReadyHelmOps  int            `json:"desiredReadyHelmOps"`
	Display              display        `json:"display"`
	Namespace            string         `json:"namespace,omitempty"`
	ReadyGitRepos        int            `json:"readyGitRepos"`
	ReadyHelmOps         int            `json:"readyHelmOps"`
	ResourceCounts       ResourceCounts `json:"resourceCounts"`
	Summary              summary        `json:"summary"`
}

// Clone returns a deep copy.
func (s ClusterStatus) Clone() ClusterStatus {
	s.Conditions = slices.Clone(s.Conditions)
	s.Summary.NonReadyResources = slices.Clone(s.Summary.NonReadyResources)
	for i := range s.Summary.NonReadyResources {
		s.Summary.NonReadyResources[i].problems = s.Summary.NonReadyResources[i].problems.clone()
	}
	return s
}

// setCondition makes a condition true exactly when there is no message. Its time moves only when something else does.
func (s *ClusterStatus) setCondition(kind, message string) {
	held := findCondition(s.Conditions, kind)
	wanted := Condition{Type: kind, Status: "True", Message: message}
	if message != "" {
		wanted.Status = "False"
	}
	if held != nil && held.Status == wanted.Status && held.Message == message {
		return
	}
	wanted.LastUpdateTime = time.Now().UTC().Format(time.RFC3339)
	s.Conditions = slices.Clone(s.Conditions)
	if held == nil {
		s.Conditions = append(s.Conditions, wanted)
	} else {
		*findCondition(s.Conditions, kind) = wanted
	}
}

// Condition is a condition of a Cluster or of a deployment.
type Condition struct {
	Type           string `json:"type"`
	Status         string `json:"status"`
	LastUpdateTime string `json:"lastUpdateTime,omitempty"`
	Reason         string `json:"reason,omitempty"`
	Message        string `json:"message,omitempty"`
}

func findCondition(conditions []Condition, kind string) *Condition {
	if i := slices.IndexFunc(conditions, func(c Condition) bool { return c.Type == kind }); i >= 0 {
		return &conditions[i]
	}
	return nil
}

type display struct {
	ReadyBundles string `json:"readyBundles,omitempty"`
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

// ResourceCounts says how many resources are in each state.
type ResourceCounts struct {
	Ready        int `json:"ready"`
	DesiredReady int `json:"desiredReady"`
	WaitApplied  int `json:"waitApplied"`
	Modified     int `json:"modified"`
	Orphaned     int `json:"orphaned"`
	Missing      int `json:"missing"`
	Unknown      int `json:"unknown"`
	NotReady     int `json:"notReady"`
}

func (c *ResourceCounts) add(other *ResourceCounts) {
	c.Ready += other.Ready
	c.DesiredReady += other.DesiredReady
	c.WaitApplied += other.WaitApplied
	c.Modified += other.Modified
	c.Orphaned += other.Orphaned
	c.Missing += other.Missing
	c.Unknown += other.Unknown
	c.NotReady += other.NotReady
}
