package main

import (
	"context"
	"os"
	"sync"

	"k8s.io/client-go/discovery"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
	"sigs.k8s.io/multicluster-runtime/pkg/multicluster"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"

	"example.com/site-operator/internal/controller"
)

// reconcilers hands each request to the operator's own reconciler, with the clients of the request's member.
type reconcilers struct {
	manager       mcmanager.Manager
	backupsToKeep int
	// byMember maps a member's name to its *memberReconcilers. The provider never replaces a member.
	byMember sync.Map
}

type memberReconcilers struct {
	site   controller.SiteReconciler
	backup controller.BackupReconciler
}

func (r *reconcilers) reconcileSite(ctx context.Context, request mcreconcile.Request) (ctrl.Result, error) {
	own, err := r.of(ctx, request.ClusterName)
	if err != nil {
		return ctrl.Result{}, err
	}
	return own.site.Reconcile(ctx, request.Request)
}

func (r *reconcilers) reconcileBackup(ctx context.Context, request mcreconcile.Request) (ctrl.Result, error) {
	own, err := r.of(ctx, request.ClusterName)
	if err != nil {
		return ctrl.Result{}, err
	}
	return own.backup.Reconcile(ctx, request.Request)
}

// of returns a member's reconcilers. It makes them on first use as the operator's main does, on the member's connection.
func (r *reconcilers) of(ctx context.Context, name multicluster.ClusterName) (*memberReconcilers, error) {
	if known, ok := r.byMember.Load(name); ok {
		return known.(*memberReconcilers), nil
	}
	member, err := r.manager.GetCluster(ctx, name)
	if err != nil {
		return nil, err
	}
	versions, err := discovery.NewDiscoveryClientForConfigAndClient(member.GetConfig(), member.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	core, err := typedcorev1.NewForConfigAndClient(member.GetConfig(), member.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	known, _ := r.byMember.LoadOrStore(name, &memberReconcilers{
		site: controller.SiteReconciler{
			Client:        member.GetClient(),
			Discovery:     versions,
			Recorder:      member.GetEventRecorder("site"),
			DNS:           controller.DNS{URL: os.Getenv("DNS_URL")},
			BackupsToKeep: r.backupsToKeep,
		},
		backup: controller.BackupReconciler{
			Client:     member.GetClient(),
			ConfigMaps: core,
			Recorder:   member.GetEventRecorderFor("backup"),
		},
	})
	return known.(*memberReconcilers), nil
}
