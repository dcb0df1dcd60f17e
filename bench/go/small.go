package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

// runSmall runs the reconcilers from first on, in one process with one cache.
func runSmall(ctx context.Context, firstText, countText string) error {
	first, firstErr := strconv.Atoi(firstText)
	count, countErr := strconv.Atoi(countText)
	if err := errors.Join(firstErr, countErr); err != nil {
		return err
	}
	options := managerOptions("apps")
	if count == 1 {
		options.Cache.DefaultLabelSelector = labels.SelectorFromSet(labels.Set{"app": firstText})
	}
	manager, err := ctrl.NewManager(tuned(ctrl.GetConfigOrDie()), options)
	if err != nil {
		return err
	}
	for number := first; number < first+count; number++ {
		app := strconv.Itoa(number)
		isOwn := predicate.NewPredicateFuncs(func(object client.Object) bool { return object.GetLabels()["app"] == app })
		err := ctrl.NewControllerManagedBy(manager).
			Named("small-"+app).
			For(&corev1.ConfigMap{}, builder.WithPredicates(isOwn)).
			Complete(&weigher{manager.GetClient(), number})
		if err != nil {
			return err
		}
	}
	return manager.Start(ctx)
}

type weigher struct {
	client.Client
	number int
}

func (w *weigher) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var held corev1.ConfigMap
	if err := w.Get(ctx, request.NamespacedName, &held); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	size := 0
	for _, value := range held.Data {
		size += len(value)
	}
	weight := fmt.Sprint(size * (w.number + 1))
	if held.Annotations["weight"] == weight {
		return ctrl.Result{}, nil
	}
	changed := held.DeepCopy()
	metav1.SetMetaDataAnnotation(&changed.ObjectMeta, "weight", weight)
	return ctrl.Result{}, w.Update(ctx, changed)
}
