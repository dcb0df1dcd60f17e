package main

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"oarlock.dev/bench/tally"
)

// runTrimmedRollup runs the roll-up with a cache of only what it reads.
func runTrimmedRollup(ctx context.Context) error {
	options := managerOptions("")
	options.Cache.DefaultTransform = trim
	return startRollup(ctx, options, readTrimmedDeployment)
}

type trimmedDeployment = object[trimmedSpec, tally.DeploymentStatus]

type trimmedSpec struct {
	tally.DeploymentSpec
	// labels holds the labels that are read, because even a map of two entries takes over 300 bytes.
	labels tally.Labels
}

func (s trimmedSpec) Clone() trimmedSpec { return s }

func readTrimmedDeployment(d *trimmedDeployment) tally.Deployment {
	return tally.Deployment{Name: d.Name, Labels: d.Spec.labels, Spec: &d.Spec.DeploymentSpec, Status: &d.Status}
}

// trim is the cache's transform. client-go may pass it an object twice, and the second time changes nothing.
func trim(held any) (any, error) {
	switch held := held.(type) {
	case *fleetCluster:
		// The rest stays, because an update would erase what it lacks.
		held.ManagedFields = nil
	case *trimmedDeployment:
		trimDeployment(held)
	case *metav1.PartialObjectMetadata:
		held.ObjectMeta = identityOf(&held.ObjectMeta)
	}
	return held, nil
}

func trimDeployment(d *trimmedDeployment) {
	if d.Labels != nil {
		d.Spec.labels = tally.LabelsOf(d.Labels)
	}
	d.TypeMeta, d.ObjectMeta = metav1.TypeMeta{}, identityOf(&d.ObjectMeta)

	// A condition is read only for its message or for being false. The copy frees the room of the others.
	isUnread := func(c tally.Condition) bool { return c.Message == "" && c.Status != "False" }
	d.Status.Conditions = append([]tally.Condition(nil), slices.DeleteFunc(d.Status.Conditions, isUnread)...)

	// The three IDs are long and mostly equal, so they share one string.
	for _, id := range []*string{&d.Spec.StagedDeploymentID, &d.Status.AppliedDeploymentID} {
		if *id == d.Spec.DeploymentID {
			*id = d.Spec.DeploymentID
		}
	}
}

// identityOf returns the metadata that an informer needs.
func identityOf(meta *metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: meta.Namespace, Name: meta.Name, ResourceVersion: meta.ResourceVersion}
}
