// The reconcilers of examples/site-operator on multicluster-runtime, in one process for all members.
//
// Usage: operator [--backups-to-keep=N], with the hub in KUBECONFIG. It reads SITE_IMAGE and DNS_URL as the operator does.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
	"sigs.k8s.io/multicluster-runtime/pkg/multicluster"

	sitesv1 "example.com/site-operator/api/v1"
	"oarlock.dev/bench/members"
	"oarlock.dev/bench/tuning"
)

func main() {
	backupsToKeep := flag.Int("backups-to-keep", 10, "How many Backups each Site keeps.")
	flag.Parse()
	ctrl.SetLogger(zap.New())
	go tuning.CollectOnSignal()
	if err := run(ctrl.SetupSignalHandler(), *backupsToKeep); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, backupsToKeep int) error {
	scheme := runtime.NewScheme()
	kinds := runtime.NewSchemeBuilder(corev1.AddToScheme, appsv1.AddToScheme, autoscalingv1.AddToScheme, sitesv1.AddToScheme)
	if err := kinds.AddToScheme(scheme); err != nil {
		return err
	}
	provider := members.New(func(_ multicluster.ClusterName, options *cluster.Options) {
		options.Scheme, options.MapperProvider = scheme, discoverOnce
		// The copy on each read stays, because the reconcilers change what they read.
		options.Cache.DefaultTransform = cache.TransformStripManagedFields()
		// Reads wait for the controller's own writes, as in Oarlock. A stale Site would give a conflict.
		options.Client.Cache = &client.CacheOptions{EnableReadYourWritesConsistency: new(true)}
	}, cachedKinds()...)
	options := ctrl.Options{Scheme: scheme, Metrics: metrics.Options{BindAddress: "127.0.0.1:0"}}
	manager, err := mcmanager.New(tuning.Unthrottled(ctrl.GetConfigOrDie()), provider, options)
	if err != nil {
		return err
	}
	provider.Hub = manager.GetLocalManager().GetAPIReader()
	all := &reconcilers{manager: manager, backupsToKeep: backupsToKeep}
	if err := errors.Join(addSiteController(ctx, manager, all), addBackupController(manager, all)); err != nil {
		return err
	}
	return manager.Start(ctx)
}
