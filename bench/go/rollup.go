package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

const (
	finalizer   = "fleet.cattle.io/cluster-finalizer"
	byNamespace = "status.namespace"
)

// roller is the clusterstatus plugin without its settings, size caps and clean-up, which the benchmark never reaches.
type roller struct{ client.Client }

func runRollup(ctx context.Context) error {
	register[clusterSpec, clusterStatus]("Cluster")
	register[deploymentSpec, deploymentStatus]("BundleDeployment")
	options := managerOptions("")
	options.Controller.CacheSyncTimeout = 10 * time.Minute
	manager, err := ctrl.NewManager(tuned(ctrl.GetConfigOrDie()), options)
	if err != nil {
		return err
	}
	err = manager.GetFieldIndexer().IndexField(ctx, &fleetCluster{}, byNamespace, func(object client.Object) []string {
		return []string{object.(*fleetCluster).Status.Namespace}
	})
	if err != nil {
		return err
	}
	r := &roller{manager.GetClient()}
	comesOrGoes := builder.WithPredicates(predicate.Funcs{UpdateFunc: func(event.UpdateEvent) bool { return false }})
	toClusters := handler.EnqueueRequestsFromMapFunc(r.clustersBeside)
	err = ctrl.NewControllerManagedBy(manager).
		Named("clusterstatus").
		For(&fleetCluster{}, builder.WithPredicates(predicate.Funcs{UpdateFunc: clusterChanged})).
		Watches(&deployment{}, handler.EnqueueRequestsFromMapFunc(r.clusterOf), builder.WithPredicates(predicate.Funcs{UpdateFunc: deploymentChanged})).
		WatchesMetadata(ownerOfKind("GitRepo"), toClusters, comesOrGoes).
		WatchesMetadata(ownerOfKind("HelmOp"), toClusters, comesOrGoes).
		WatchesMetadata(namespaceMetadata(), handler.Funcs{}).
		Complete(r)
	if err != nil {
		return err
	}
	return manager.Start(ctx)
}

// clusterChanged ignores the controller's own status writes.
func clusterChanged(update event.UpdateEvent) bool {
	old, now := update.ObjectOld.(*fleetCluster), update.ObjectNew.(*fleetCluster)
	return old.Generation != now.Generation || old.Status.Agent != now.Status.Agent
}

func deploymentChanged(update event.UpdateEvent) bool {
	old, now := update.ObjectOld.(*deployment), update.ObjectNew.(*deployment)
	return old.Generation != now.Generation || !reflect.DeepEqual(old.Labels, now.Labels) || !reflect.DeepEqual(&old.Status, &now.Status)
}

func ownerOfKind(kind string) *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "fleet.cattle.io/v1alpha1", Kind: kind}}
}

func namespaceMetadata() *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"}}
}

func (r *roller) clusterOf(ctx context.Context, object client.Object) []ctrl.Request {
	return r.clusters(ctx, client.MatchingFields{byNamespace: object.GetNamespace()})
}

func (r *roller) clustersBeside(ctx context.Context, object client.Object) []ctrl.Request {
	return r.clusters(ctx, client.InNamespace(object.GetNamespace()))
}

func (r *roller) clusters(ctx context.Context, option client.ListOption) (requests []ctrl.Request) {
	var found list[clusterSpec, clusterStatus]
	if err := r.List(ctx, &found, option); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "cannot list Clusters")
	}
	for i := range found.Items {
		requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&found.Items[i])})
	}
	return requests
}

func (r *roller) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var held fleetCluster
	if err := r.Get(ctx, request.NamespacedName, &held); err != nil || held.DeletionTimestamp != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	cluster := held.clone()
	if controllerutil.AddFinalizer(cluster, finalizer) {
		if err := r.Update(ctx, cluster); err != nil {
			return ctrl.Result{}, err
		}
	}
	if err := r.ensureNamespace(ctx, cluster); err != nil {
		return ctrl.Result{}, err
	}
	if err := r.recount(ctx, &cluster.Status); err != nil || reflect.DeepEqual(&held.Status, &cluster.Status) {
		return ctrl.Result{}, err
	}
	return ctrl.Result{}, r.Status().Update(ctx, cluster)
}

func (r *roller) ensureNamespace(ctx context.Context, cluster *fleetCluster) error {
	if cluster.Status.Namespace == "" {
		digest := sha256.Sum256([]byte(cluster.Namespace + "::" + cluster.Name))
		cluster.Status.Namespace = fmt.Sprintf("cluster-%s-%s-%x", cluster.Namespace, cluster.Name, digest[:6])
	}
	err := r.Get(ctx, client.ObjectKey{Name: cluster.Status.Namespace}, namespaceMetadata())
	if !apierrors.IsNotFound(err) {
		return err
	}
	return client.IgnoreAlreadyExists(r.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name:        cluster.Status.Namespace,
		Labels:      map[string]string{"fleet.cattle.io/managed": "true"},
		Annotations: map[string]string{"fleet.cattle.io/cluster-namespace": cluster.Namespace, "fleet.cattle.io/cluster": cluster.Name},
	}}))
}

func (r *roller) recount(ctx context.Context, status *clusterStatus) (err error) {
	var found deploymentList
	if err := r.List(ctx, &found, client.InNamespace(status.Namespace)); err != nil {
		return err
	}
	deployments := make([]*deployment, len(found.Items))
	for i := range found.Items {
		deployments[i] = &found.Items[i]
	}
	slices.SortFunc(deployments, func(a, b *deployment) int { return strings.Compare(a.Name, b.Name) })
	total := tally{gitRepos: owners{}, helmOps: owners{}}
	for _, deployment := range deployments {
		total.add(deployment)
	}
	if status.DesiredReadyGitRepos, status.ReadyGitRepos, err = r.existing(ctx, "GitRepo", total.gitRepos); err != nil {
		return err
	}
	if status.DesiredReadyHelmOps, status.ReadyHelmOps, err = r.existing(ctx, "HelmOp", total.helmOps); err != nil {
		return err
	}
	total.writeTo(status)
	return nil
}

func (r *roller) existing(ctx context.Context, kind string, all owners) (count, ready int, err error) {
	for key, isReady := range all {
		switch err := r.Get(ctx, key, ownerOfKind(kind)); {
		case apierrors.IsNotFound(err):
		case err != nil:
			return 0, 0, err
		case isReady:
			count, ready = count+1, ready+1
		default:
			count++
		}
	}
	return count, ready, nil
}
