package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"reflect"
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

	"oarlock.dev/bench/tally"
)

const (
	finalizer   = "fleet.cattle.io/cluster-finalizer"
	byNamespace = "status.namespace"
)

// noWait spares a read the check for the controller's own writes. Only a reconcile's read of its Cluster needs that.
var noWait = client.DisableReadYourWritesConsistency

// roller is the clusterstatus plugin without its settings, size caps and clean-up, which the benchmark never reaches.
//
// Spec and Status are those of a cached BundleDeployment.
type roller[Spec part[Spec], Status part[Status]] struct {
	client.Client
	read func(*object[Spec, Status]) tally.Deployment
}

// runRollup runs the roll-up with a cache of whole objects.
func runRollup(ctx context.Context) error {
	return startRollup(ctx, managerOptions(""), readDeployment)
}

func startRollup[Spec part[Spec], Status part[Status]](ctx context.Context, options ctrl.Options, read func(*object[Spec, Status]) tally.Deployment) error {
	register[clusterSpec, tally.ClusterStatus]("Cluster")
	register[Spec, Status]("BundleDeployment")
	options.Controller.CacheSyncTimeout = 10 * time.Minute
	// Reads wait for the controller's own writes, as in Oarlock. A stale Cluster would give a conflict, or hide that its
	// status needs a write.
	options.Client.Cache = &client.CacheOptions{EnableReadYourWritesConsistency: new(true)}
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
	r := &roller[Spec, Status]{manager.GetClient(), read}
	changes := builder.WithPredicates(predicate.Funcs{CreateFunc: isNew, UpdateFunc: r.deploymentChanged})
	comesOrGoes := builder.WithPredicates(predicate.Funcs{CreateFunc: isNew, UpdateFunc: func(event.UpdateEvent) bool { return false }})
	toClusters := handler.EnqueueRequestsFromMapFunc(r.clustersBeside)
	err = ctrl.NewControllerManagedBy(manager).
		Named("clusterstatus").
		For(&fleetCluster{}, builder.WithPredicates(predicate.Funcs{UpdateFunc: clusterChanged})).
		Watches(&object[Spec, Status]{}, handler.EnqueueRequestsFromMapFunc(r.clusterOf), changes).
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

// isNew ignores the objects of the first list, because every Cluster is reconciled after it anyway.
func isNew(create event.CreateEvent) bool { return !create.IsInInitialList }

// deploymentChanged ignores the fields that the roll-up does not read.
func (r *roller[Spec, Status]) deploymentChanged(update event.UpdateEvent) bool {
	old, now := update.ObjectOld.(*object[Spec, Status]), update.ObjectNew.(*object[Spec, Status])
	return !reflect.DeepEqual(r.read(old), r.read(now))
}

func ownerOfKind(kind string) *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "fleet.cattle.io/v1alpha1", Kind: kind}}
}

func namespaceMetadata() *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"}}
}

func (r *roller[Spec, Status]) clusterOf(ctx context.Context, object client.Object) []ctrl.Request {
	return r.clusters(ctx, client.MatchingFields{byNamespace: object.GetNamespace()})
}

func (r *roller[Spec, Status]) clustersBeside(ctx context.Context, object client.Object) []ctrl.Request {
	return r.clusters(ctx, client.InNamespace(object.GetNamespace()))
}

func (r *roller[Spec, Status]) clusters(ctx context.Context, option client.ListOption) (requests []ctrl.Request) {
	var found list[clusterSpec, tally.ClusterStatus]
	if err := r.List(ctx, &found, option, noWait); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "cannot list Clusters")
	}
	for _, cluster := range found.Items {
		requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(cluster)})
	}
	return requests
}

func (r *roller[Spec, Status]) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	// This is a shallow copy: its maps and lists are the cache's, and may only be replaced.
	cluster := &fleetCluster{}
	if err := r.Get(ctx, request.NamespacedName, cluster); err != nil || cluster.DeletionTimestamp != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if !controllerutil.ContainsFinalizer(cluster, finalizer) {
		cluster = cluster.clone()
		controllerutil.AddFinalizer(cluster, finalizer)
		if err := r.Update(ctx, cluster); err != nil {
			return ctrl.Result{}, err
		}
	}
	held := cluster.Status
	if err := r.ensureNamespace(ctx, cluster); err != nil {
		return ctrl.Result{}, err
	}
	if err := r.recount(ctx, &cluster.Status); err != nil || reflect.DeepEqual(&held, &cluster.Status) {
		return ctrl.Result{}, err
	}
	return ctrl.Result{}, r.Status().Update(ctx, cluster)
}

func (r *roller[Spec, Status]) ensureNamespace(ctx context.Context, cluster *fleetCluster) error {
	if cluster.Status.Namespace == "" {
		digest := sha256.Sum256([]byte(cluster.Namespace + "::" + cluster.Name))
		cluster.Status.Namespace = fmt.Sprintf("cluster-%s-%s-%x", cluster.Namespace, cluster.Name, digest[:6])
	}
	err := r.Get(ctx, client.ObjectKey{Name: cluster.Status.Namespace}, namespaceMetadata(), noWait)
	if !apierrors.IsNotFound(err) {
		return err
	}
	return client.IgnoreAlreadyExists(r.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name:        cluster.Status.Namespace,
		Labels:      map[string]string{"fleet.cattle.io/managed": "true"},
		Annotations: map[string]string{"fleet.cattle.io/cluster-namespace": cluster.Namespace, "fleet.cattle.io/cluster": cluster.Name},
	}}))
}

func (r *roller[Spec, Status]) recount(ctx context.Context, status *tally.ClusterStatus) (err error) {
	var found list[Spec, Status]
	if err := r.List(ctx, &found, client.InNamespace(status.Namespace), noWait); err != nil {
		return err
	}
	var total tally.Tally
	for _, deployment := range found.Items {
		total.Add(r.read(deployment))
	}
	if status.DesiredReadyGitRepos, status.ReadyGitRepos, err = r.countExisting(ctx, "GitRepo", total.GitRepos); err != nil {
		return err
	}
	if status.DesiredReadyHelmOps, status.ReadyHelmOps, err = r.countExisting(ctx, "HelmOp", total.HelmOps); err != nil {
		return err
	}
	total.WriteTo(status)
	return nil
}

func (r *roller[Spec, Status]) countExisting(ctx context.Context, kind string, owners tally.Owners) (existing, ready int, err error) {
	return owners.Count(func(owner tally.Owner) (bool, error) {
		err := r.Get(ctx, client.ObjectKey(owner), ownerOfKind(kind), noWait)
		return err == nil, client.IgnoreNotFound(err)
	})
}
