package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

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

// owners says whether all of each one's deployments are ready.
type owners map[client.ObjectKey]bool

// tally is what a Cluster's BundleDeployments add up to.
type tally struct {
	counts            [len(stateNames)]int
	first             [len(stateNames)]*deployment
	listed            []nonReady
	resources         resourceCounts
	gitRepos, helmOps owners
}

func (t *tally) add(d *deployment) {
	state := stateOf(d)
	t.counts[state]++
	t.resources.add(&d.Status.ResourceCounts)
	all, key := t.gitRepos, client.ObjectKey{Namespace: d.Labels["fleet.cattle.io/bundle-namespace"], Name: d.Labels["fleet.cattle.io/repo-name"]}
	if key.Name == "" {
		all, key.Name = t.helmOps, d.Labels["fleet.cattle.io/fleet-helm-name"]
	}
	if key.Namespace != "" && key.Name != "" {
		wasReady, isKnown := all[key]
		all[key] = (wasReady || !isKnown) && state == ready
	}
	if state == ready {
		return
	}
	if t.first[state] == nil {
		t.first[state] = d
	}
	if len(t.listed) < 10 {
		t.listed = append(t.listed, nonReady{d.Name, stateNames[state], messageOf(d), d.Status.problems.clone()})
	}
}

func (t *tally) writeTo(status *clusterStatus) {
	c := t.counts
	total := c[ready] + c[notReady] + c[outOfSync] + c[modified] + c[waitApplied] + c[errApplied]
	status.Summary = summary{total, c[ready], c[notReady], c[outOfSync], c[modified], c[waitApplied], c[errApplied], t.listed}
	status.ResourceCounts = t.resources
	status.Display = display{ReadyBundles: fmt.Sprintf("%d/%d", c[ready], total)}
	var parts []string
	for state, d := range t.first {
		if d == nil {
			continue
		}
		status.Display.State = stateNames[state]
		message := messageOf(d)
		if message != "" {
			message = ": " + message
		}
		parts = append(parts, fmt.Sprintf("%s(%d) [Bundle %s%s]", stateNames[state], c[state], d.Name, message))
		for _, item := range d.Status.ModifiedStatus[:min(4, len(d.Status.ModifiedStatus))] {
			parts = append(parts, item.identify()+" "+item.describe())
		}
		for _, item := range d.Status.NonReadyStatus[:min(4, len(d.Status.NonReadyStatus))] {
			parts = append(parts, item.identify()+" "+item.describe())
		}
	}
	if status.Agent.LastSeen == "" {
		status.Display.State = "WaitCheckIn"
	}
	slices.Sort(parts)
	status.setCondition("Ready", strings.Join(parts, "; "))
	status.setCondition("Processed", "")
}

func (s *clusterStatus) setCondition(kind, message string) {
	wanted := condition{Type: kind, Status: "True", Message: message}
	if message != "" {
		wanted.Status = "False"
	}
	held := findCondition(s.Conditions, kind)
	if held == nil {
		s.Conditions = append(s.Conditions, condition{})
		held = &s.Conditions[len(s.Conditions)-1]
	}
	if held.Status != wanted.Status || held.Message != message {
		wanted.LastUpdateTime = time.Now().UTC().Format(time.RFC3339)
		*held = wanted
	}
}

func findCondition(conditions []condition, kind string) *condition {
	if i := slices.IndexFunc(conditions, func(c condition) bool { return c.Type == kind }); i >= 0 {
		return &conditions[i]
	}
	return nil
}

func (c *resourceCounts) add(other *resourceCounts) {
	c.Ready += other.Ready
	c.DesiredReady += other.DesiredReady
	c.WaitApplied += other.WaitApplied
	c.Modified += other.Modified
	c.Orphaned += other.Orphaned
	c.Missing += other.Missing
	c.Unknown += other.Unknown
	c.NotReady += other.NotReady
}

func stateOf(d *deployment) state {
	switch {
	case d.Status.AppliedDeploymentID != d.Spec.DeploymentID:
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

func messageOf(d *deployment) string {
	for _, kind := range []string{"Deployed", "Installed", "Monitored"} {
		counts := kind != "Installed" || d.Status.AppliedDeploymentID == d.Spec.DeploymentID
		if held := findCondition(d.Status.Conditions, kind); counts && held != nil && held.Message != "" {
			return held.Message
		}
	}
	return ""
}

func (r resource) identify() string {
	kind, name := strings.ToLower(r.Kind), r.Name
	if group, _, _ := strings.Cut(r.APIVersion, "/"); group != "" {
		kind += "." + group
	}
	if r.Namespace != "" {
		name = r.Namespace + "/" + name
	}
	return kind + " " + name
}

func (r modifiedResource) describe() string {
	switch {
	case r.Missing && r.Exist:
		return "is not owned by us"
	case r.Missing:
		return "missing"
	case r.Delete:
		return "extra"
	}
	return "modified " + r.Patch
}

func (r nonReadyResource) describe() string {
	var flags []string
	if r.Summary.Transitioning {
		flags = append(flags, "progressing")
	}
	if r.Summary.Error {
		flags = append(flags, "error")
	}
	if flags == nil {
		return r.Summary.State
	}
	return strings.TrimSpace("[" + strings.Join(flags, ",") + "] " + strings.Join(r.Summary.Message, ", "))
}
