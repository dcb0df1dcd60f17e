// Package tally adds a Cluster's BundleDeployments up into its status, for the Go peer and the Go plugin.
//
// It has no dependencies, so that the plugin does not link those of the peer.
package tally

import (
	"fmt"
	"slices"
	"strings"
)

const (
	listedDeployments = 10
	describedItems    = 4
)

// Tally is what a Cluster's BundleDeployments add up to. Its zero value is empty.
type Tally struct {
	GitRepos, HelmOps Owners

	counts    [len(stateNames)]int
	resources ResourceCounts
	unready   []Deployment
}

// Add counts a deployment. Deployments may come in any order, and are not changed.
func (t *Tally) Add(d Deployment) {
	state := d.state()
	t.counts[state]++
	t.resources.add(&d.Status.ResourceCounts)
	if d.Labels.GitRepo != "" {
		t.GitRepos.add(Owner{d.Labels.Namespace, d.Labels.GitRepo}, state == ready)
	} else {
		t.HelmOps.add(Owner{d.Labels.Namespace, d.Labels.HelmOp}, state == ready)
	}
	if state != ready {
		t.unready = append(t.unready, d)
	}
}

// WriteTo sets everything in a status but the counts of owners, which come from [Owners.Count].
//
// It replaces lists instead of changing them, so the status may be a shallow copy of a cached one.
func (t *Tally) WriteTo(status *ClusterStatus) {
	slices.SortFunc(t.unready, func(a, b Deployment) int { return strings.Compare(a.Name, b.Name) })
	status.Summary = t.summary()
	status.ResourceCounts = t.resources
	status.Display.ReadyBundles = fmt.Sprintf("%d/%d", status.Summary.Ready, status.Summary.DesiredReady)
	status.Display.State = t.worstState()
	if status.Agent.LastSeen == "" {
		status.Display.State = "WaitCheckIn"
	}
	status.setCondition("Ready", t.readyMessage())
	if findCondition(status.Conditions, "Processed") == nil {
		status.setCondition("Processed", "")
	}
}

func (t *Tally) summary() summary {
	var listed []nonReady
	for _, d := range t.unready[:min(listedDeployments, len(t.unready))] {
		// An empty list is read back as nil, and would then look like a change.
		problems := problems{nilIfEmpty(d.Status.ModifiedStatus), nilIfEmpty(d.Status.NonReadyStatus)}
		listed = append(listed, nonReady{d.Name, stateNames[d.state()], d.message(), problems})
	}
	c := t.counts
	return summary{c[ready] + len(t.unready), c[ready], c[notReady], c[outOfSync], c[modified], c[waitApplied], c[errApplied], listed}
}

func nilIfEmpty[T any](items []T) []T {
	if len(items) == 0 {
		return nil
	}
	return items
}

// worstState is empty when everything is ready.
func (t *Tally) worstState() string {
	for state := errApplied; state > ready; state-- {
		if t.counts[state] > 0 {
			return stateNames[state]
		}
	}
	return ""
}

// readyMessage describes the first deployment in each state other than ready.
func (t *Tally) readyMessage() string {
	var parts []string
	var isDescribed [len(stateNames)]bool
	for _, d := range t.unready {
		state := d.state()
		if isDescribed[state] {
			continue
		}
		isDescribed[state] = true
		message := d.message()
		if message != "" {
			message = ": " + message
		}
		parts = append(parts, fmt.Sprintf("%s(%d) [Bundle %s%s]", stateNames[state], t.counts[state], d.Name, message))
		for _, item := range d.Status.ModifiedStatus[:min(describedItems, len(d.Status.ModifiedStatus))] {
			parts = append(parts, item.identify()+" "+item.describe())
		}
		for _, item := range d.Status.NonReadyStatus[:min(describedItems, len(d.Status.NonReadyStatus))] {
			parts = append(parts, item.identify()+" "+item.describe())
		}
	}
	slices.Sort(parts)
	return strings.Join(parts, "; ")
}
