// The roll-up as a Go plugin: clusterstatus without its settings, size caps and clean-up, like the Go peer.
package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"reflect"

	"oarlock.dev/bench/tally"
	oarlock "oarlock.dev/sdk"
)

const (
	fleetVersion = "fleet.cattle.io/v1alpha1"
	finalizer    = "fleet.cattle.io/cluster-finalizer"
)

type fleetCluster struct {
	oarlock.Meta `json:"metadata"`
	Status       tally.ClusterStatus `json:"status"`
}

type deployment struct {
	Metadata struct {
		Name   string       `json:"name"`
		Labels tally.Labels `json:"labels"`
	} `json:"metadata"`
	Spec   tally.DeploymentSpec   `json:"spec"`
	Status tally.DeploymentStatus `json:"status"`
}

var deploymentFields = []string{
	`metadata.labels.fleet\.cattle\.io/bundle-namespace`,
	`metadata.labels.fleet\.cattle\.io/fleet-helm-name`,
	`metadata.labels.fleet\.cattle\.io/repo-name`,
	"spec.deploymentID",
	"spec.stagedDeploymentID",
	"status.appliedDeploymentID",
	"status.conditions",
	"status.ready",
	"status.nonModified",
	"status.modifiedStatus",
	"status.nonReadyStatus",
	"status.resourceCounts",
}

// unread is an object of which no field is needed.
type unread struct{}

var (
	clusters = oarlock.KindOf[fleetCluster](fleetVersion, "Cluster", "clusters")
	// writtenClusters is for the status write, whose reply is not needed.
	writtenClusters = oarlock.KindOf[unread](fleetVersion, "Cluster", "clusters")
	deployments     = oarlock.KindOf[deployment](fleetVersion, "BundleDeployment", "bundledeployments")
	gitRepos        = oarlock.KindOf[unread](fleetVersion, "GitRepo", "gitrepos")
	helmOps         = oarlock.KindOf[unread](fleetVersion, "HelmOp", "helmops")
	namespaces      = oarlock.KindOf[unread]("v1", "Namespace", "namespaces")
)

func init() {
	hub := oarlock.OnHub()
	oarlock.Export(oarlock.Plugin{
		Manifest: oarlock.Manifest{
			Name: "rollup-go", Version: "1.0.0",
			Reconciles: []oarlock.Source{{Kind: clusters, Clusters: hub, Fields: []string{"status"}}},
			Finalizers: []string{finalizer},
			Permissions: []oarlock.Rule{
				{Kind: clusters, Clusters: hub, Verbs: oarlock.Patch},
				{Kind: writtenClusters, Subresource: "status", Clusters: hub, Verbs: oarlock.Replace},
				{Kind: namespaces, Clusters: hub, Verbs: oarlock.Get | oarlock.Create},
				{Kind: deployments, Clusters: hub, Verbs: oarlock.List},
				{Kind: gitRepos, Clusters: hub, Verbs: oarlock.Get},
				{Kind: helmOps, Clusters: hub, Verbs: oarlock.Get},
			},
		},
		Reconcile: reconcile,
	})
}

func main() {}

func reconcile(ctx context.Context, request oarlock.Request) (oarlock.Result, error) {
	apply := func(cluster *fleetCluster) (oarlock.Result, error) {
		return oarlock.Result{}, updateStatus(ctx, cluster)
	}
	cleanUp := func(*fleetCluster) (bool, error) { return true, nil }
	return clusters.On(oarlock.Hub).WithFinalizer(ctx, request, finalizer, apply, cleanUp)
}

func updateStatus(ctx context.Context, cluster *fleetCluster) error {
	held := cluster.Status
	if err := ensureNamespace(ctx, cluster); err != nil {
		return err
	}
	if err := recount(ctx, &cluster.Status); err != nil || reflect.DeepEqual(&held, &cluster.Status) {
		return err
	}
	// Conditional on the version that was read. It costs the server less than a patch.
	_, err := writtenClusters.On(oarlock.Hub).Status().Replace(ctx, cluster)
	return err
}

func ensureNamespace(ctx context.Context, cluster *fleetCluster) error {
	if cluster.Status.Namespace == "" {
		digest := sha256.Sum256([]byte(cluster.Namespace + "::" + cluster.Name))
		cluster.Status.Namespace = fmt.Sprintf("cluster-%s-%s-%x", cluster.Namespace, cluster.Name, digest[:6])
	}
	api := namespaces.On(oarlock.Hub)
	if found, err := api.Fields("metadata.name").Get(ctx, cluster.Status.Namespace); found != nil || err != nil {
		return err
	}
	_, err := api.Create(ctx, map[string]any{"metadata": oarlock.Meta{
		Name:        cluster.Status.Namespace,
		Labels:      map[string]string{"fleet.cattle.io/managed": "true"},
		Annotations: map[string]string{"fleet.cattle.io/cluster-namespace": cluster.Namespace, "fleet.cattle.io/cluster": cluster.Name},
	}})
	if oarlock.Is(err, oarlock.AlreadyExists) {
		return nil
	}
	return err
}

func recount(ctx context.Context, status *tally.ClusterStatus) (err error) {
	var total tally.Tally
	for d, err := range deployments.On(oarlock.Hub).In(status.Namespace).Fields(deploymentFields...).All(ctx) {
		if err != nil {
			return err
		}
		total.Add(tally.Deployment{Name: d.Metadata.Name, Labels: d.Metadata.Labels, Spec: &d.Spec, Status: &d.Status})
	}
	if status.DesiredReadyGitRepos, status.ReadyGitRepos, err = countExisting(ctx, gitRepos, total.GitRepos); err != nil {
		return err
	}
	if status.DesiredReadyHelmOps, status.ReadyHelmOps, err = countExisting(ctx, helmOps, total.HelmOps); err != nil {
		return err
	}
	total.WriteTo(status)
	return nil
}

func countExisting(ctx context.Context, kind oarlock.Kind[unread], owners tally.Owners) (existing, ready int, err error) {
	// An owner's status changes with every Cluster, so reading it would wake them all.
	api := kind.On(oarlock.Hub).Fields("metadata.name")
	return owners.Count(func(owner tally.Owner) (bool, error) {
		found, err := api.In(owner.Namespace).Get(ctx, owner.Name)
		return found != nil, err
	})
}
