// The benchmark's workloads on controller-runtime.
//
// Usage: peer rollup [trimmed] | fanout [WORKERS] | copier [WORKERS] | small FIRST COUNT, with the hub in KUBECONFIG.
package main

import (
	"context"
	"fmt"
	"os"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"oarlock.dev/bench/tuning"
)

var scheme = runtime.NewScheme()

func main() {
	ctrl.SetLogger(zap.New())
	go tuning.CollectOnSignal()
	if err := run(ctrl.SetupSignalHandler(), os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, arguments []string) error {
	stopProfile, err := tuning.ProfileCPU()
	if err != nil {
		return err
	}
	defer stopProfile()
	if err := corev1.AddToScheme(scheme); err != nil {
		return err
	}
	switch {
	case len(arguments) == 1 && arguments[0] == "rollup":
		return runRollup(ctx)
	case len(arguments) == 2 && arguments[0] == "rollup" && arguments[1] == "trimmed":
		return runTrimmedRollup(ctx)
	case (len(arguments) == 1 || len(arguments) == 2) && arguments[0] == "fanout":
		return runCopying(ctx, fanout{}, arguments[1:])
	case (len(arguments) == 1 || len(arguments) == 2) && arguments[0] == "copier":
		return runCopying(ctx, copier{}, arguments[1:])
	case len(arguments) == 3 && arguments[0] == "small":
		return runSmall(ctx, arguments[1], arguments[2])
	}
	return fmt.Errorf("usage: peer rollup [trimmed] | fanout [WORKERS] | copier [WORKERS] | small FIRST COUNT")
}

// cacheOptions leaves out managedFields and the copy on each read. No namespace means all.
func cacheOptions(namespace string) cache.Options {
	options := cache.Options{
		DefaultTransform:             cache.TransformStripManagedFields(),
		DefaultUnsafeDisableDeepCopy: ptr.To(true),
	}
	if namespace != "" {
		options.DefaultNamespaces = map[string]cache.Config{namespace: {}}
	}
	return options
}

var tuned = tuning.Unthrottled

func managerOptions(namespace string) ctrl.Options {
	return ctrl.Options{
		Scheme:     scheme,
		Cache:      cacheOptions(namespace),
		Controller: config.Controller{MaxConcurrentReconciles: tuning.Workers},
		Metrics:    metrics.Options{BindAddress: "127.0.0.1:0"},
	}
}
