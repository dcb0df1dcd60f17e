package main

import (
	"context"
	"errors"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	mcbuilder "sigs.k8s.io/multicluster-runtime/pkg/builder"
	mccontroller "sigs.k8s.io/multicluster-runtime/pkg/controller"
	mchandler "sigs.k8s.io/multicluster-runtime/pkg/handler"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
	"sigs.k8s.io/multicluster-runtime/pkg/multicluster"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"

	sitesv1 "example.com/site-operator/api/v1"
	"oarlock.dev/bench/tuning"
)

// The names of the operator's indexes, which it does not export.
const (
	contentIndex = "spec.content"
	ownerIndex   = "metadata.controller"
)

// Each controller names its workers, because multicluster-runtime's builder ignores the manager's number.
var controllerOptions = mccontroller.Options{MaxConcurrentReconciles: tuning.Workers}

// cachedKinds has what the controllers watch, and the Namespaces, which a Site's reconcile reads.
func cachedKinds() []client.Object {
	metadataOf := func(kind string) client.Object {
		return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: kind}}
	}
	return []client.Object{
		&sitesv1.Site{}, &sitesv1.Backup{}, &appsv1.Deployment{}, &corev1.ConfigMap{}, metadataOf("Service"), metadataOf("Namespace"),
	}
}

// addSiteController repeats SiteReconciler.SetupWithManager, which can only add a controller for one cluster.
func addSiteController(ctx context.Context, manager mcmanager.Manager, all *reconcilers) error {
	byContent := func(site client.Object) []string { return []string{site.(*sitesv1.Site).Spec.Content} }
	byOwner := func(backup client.Object) []string {
		if owner := metav1.GetControllerOf(backup); owner != nil && owner.Kind == "Site" {
			return []string{owner.Name}
		}
		return nil
	}
	return errors.Join(
		manager.GetFieldIndexer().IndexField(ctx, &sitesv1.Site{}, contentIndex, byContent),
		manager.GetFieldIndexer().IndexField(ctx, &sitesv1.Backup{}, ownerIndex, byOwner),
		mcbuilder.ControllerManagedBy(manager).
			For(&sitesv1.Site{}, mcbuilder.WithPredicates(predicate.GenerationChangedPredicate{})).
			Owns(&appsv1.Deployment{}).
			Owns(&corev1.Service{}, mcbuilder.OnlyMetadata).
			Owns(&sitesv1.Backup{}).
			Watches(&corev1.ConfigMap{}, sitesWithContent).
			WithOptions(controllerOptions).
			Complete(mcreconcile.Func(all.reconcileSite)),
	)
}

// addBackupController repeats BackupReconciler.SetupWithManager.
func addBackupController(manager mcmanager.Manager, all *reconcilers) error {
	return mcbuilder.ControllerManagedBy(manager).
		For(&sitesv1.Backup{}).
		WithOptions(controllerOptions).
		Complete(mcreconcile.Func(all.reconcileBackup))
}

// sitesWithContent returns the handler that wakes the Sites which serve a ConfigMap of this member.
func sitesWithContent(name multicluster.ClusterName, member cluster.Cluster) mchandler.EventHandler {
	return mchandler.ForCluster(handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, content client.Object) (requests []ctrl.Request) {
		var sites sitesv1.SiteList
		if err := member.GetClient().List(ctx, &sites, client.InNamespace(content.GetNamespace()), client.MatchingFields{contentIndex: content.GetName()}); err != nil {
			log.FromContext(ctx).Error(err, "Cannot list Sites")
		}
		for _, site := range sites.Items {
			requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&site)})
		}
		return requests
	}), name)
}
