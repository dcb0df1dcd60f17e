package main

import (
	"context"
	"maps"
	"net/http"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"
	mcbuilder "sigs.k8s.io/multicluster-runtime/pkg/builder"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
	"sigs.k8s.io/multicluster-runtime/pkg/multicluster"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"

	"oarlock.dev/bench/members"
	"oarlock.dev/bench/tuning"
)

// copyRules is what differs between the workloads that copy ConfigMaps from the hub to every member.
type copyRules interface {
	// hubCache selects the originals.
	hubCache() cache.Options
	// memberCache selects the ConfigMaps of a member that may be copies.
	memberCache(member multicluster.ClusterName) cache.Options
	copyKey(member multicluster.ClusterName, original client.ObjectKey) client.ObjectKey
	originalKey(copied client.ObjectKey) client.ObjectKey
	// write gives a copy this data. Held is nil if there is no copy. Data and held are the caches' own, and must not change.
	write(ctx context.Context, member client.Client, key client.ObjectKey, data map[string]string, held *corev1.ConfigMap) error
}

// copying keeps the copies equal to their originals, with a key for each member and original.
type copying struct {
	rules   copyRules
	hub     client.Reader
	members *members.Provider

	lock sync.Mutex
	// engaged has the members that get keys. The provider also lists those that still sync, which would hold a worker up.
	engaged []multicluster.ClusterName
}

// runCopying runs the controller. Its one optional argument is the number of workers.
func runCopying(ctx context.Context, rules copyRules, arguments []string) (err error) {
	workers := tuning.Workers
	if len(arguments) > 0 {
		if workers, err = strconv.Atoi(arguments[0]); err != nil {
			return err
		}
	}
	provider := members.New(func(member multicluster.ClusterName, options *cluster.Options) {
		options.Scheme, options.Cache, options.MapperProvider = scheme, rules.memberCache(member), fixedMapper
	}, &corev1.ConfigMap{})
	options := managerOptions("")
	options.Cache, options.MapperProvider = rules.hubCache(), fixedMapper
	manager, err := mcmanager.New(tuned(ctrl.GetConfigOrDie()), provider, options)
	if err != nil {
		return err
	}
	hub := manager.GetLocalManager()
	joined := make(chan event.TypedGenericEvent[multicluster.ClusterName])
	provider.Hub = hub.GetAPIReader()
	provider.OnEngaged = func(member multicluster.ClusterName) {
		select {
		case joined <- event.TypedGenericEvent[multicluster.ClusterName]{Object: member}:
		case <-ctx.Done():
		}
	}
	c := &copying{rules: rules, hub: hub.GetCache(), members: provider}
	dataChanged := predicate.TypedFuncs[*corev1.ConfigMap]{UpdateFunc: func(update event.TypedUpdateEvent[*corev1.ConfigMap]) bool {
		return !maps.Equal(update.ObjectOld.Data, update.ObjectNew.Data)
	}}
	drifted := predicate.Funcs{
		CreateFunc: func(created event.CreateEvent) bool { return c.differs(ctx, created.Object) },
		UpdateFunc: func(update event.UpdateEvent) bool { return c.differs(ctx, update.ObjectNew) },
	}
	err = mcbuilder.ControllerManagedBy(manager).
		For(&corev1.ConfigMap{}, mcbuilder.WithPredicates(drifted)).
		WatchesRawSource(source.TypedKind(hub.GetCache(), &corev1.ConfigMap{}, handler.TypedEnqueueRequestsFromMapFunc(c.copiesOf), dataChanged)).
		WatchesRawSource(source.TypedChannel(joined, handler.TypedEnqueueRequestsFromMapFunc(c.join))).
		// multicluster-runtime's builder ignores the manager's MaxConcurrentReconciles.
		WithOptions(controller.TypedOptions[mcreconcile.Request]{MaxConcurrentReconciles: workers}).
		Complete(c)
	if err != nil {
		return err
	}
	return manager.Start(ctx)
}

// fixedMapper knows the kinds that copying uses. The default mapper would fetch and keep each member's whole discovery.
func fixedMapper(*rest.Config, *http.Client) (meta.RESTMapper, error) {
	mapper := meta.NewDefaultRESTMapper([]schema.GroupVersion{corev1.SchemeGroupVersion})
	// A cache that is limited to a namespace also looks up the kind of the list.
	for _, kind := range []string{"ConfigMap", "ConfigMapList", "Secret"} {
		mapper.Add(corev1.SchemeGroupVersion.WithKind(kind), meta.RESTScopeNamespace)
	}
	return mapper, nil
}

func (c *copying) request(member multicluster.ClusterName, original *corev1.ConfigMap) mcreconcile.Request {
	key := c.rules.copyKey(member, client.ObjectKeyFromObject(original))
	return mcreconcile.Request{ClusterName: member, Request: ctrl.Request{NamespacedName: key}}
}

// copiesOf returns an original's key on each member.
func (c *copying) copiesOf(_ context.Context, original *corev1.ConfigMap) []mcreconcile.Request {
	c.lock.Lock()
	defer c.lock.Unlock()
	requests := make([]mcreconcile.Request, 0, len(c.engaged))
	for _, member := range c.engaged {
		requests = append(requests, c.request(member, original))
	}
	return requests
}

// join adds a member to those that get keys, and returns its key for each original.
func (c *copying) join(ctx context.Context, member multicluster.ClusterName) (requests []mcreconcile.Request) {
	c.lock.Lock()
	c.engaged = append(c.engaged, member)
	c.lock.Unlock()
	var originals corev1.ConfigMapList
	if err := c.hub.List(ctx, &originals); err != nil {
		log.FromContext(ctx).Error(err, "Cannot list the originals")
	}
	for index := range originals.Items {
		requests = append(requests, c.request(member, &originals.Items[index]))
	}
	return requests
}

// differs tells whether a member's ConfigMap is a copy with other data than its original. It keeps the event of the
// controller's own write from waking the key.
func (c *copying) differs(ctx context.Context, held client.Object) bool {
	var original corev1.ConfigMap
	if err := c.hub.Get(ctx, c.rules.originalKey(client.ObjectKeyFromObject(held)), &original); err != nil {
		return !apierrors.IsNotFound(err)
	}
	return !maps.Equal(held.(*corev1.ConfigMap).Data, original.Data)
}

// Reconcile writes one copy, unless the member's cache shows that it is current.
func (c *copying) Reconcile(ctx context.Context, request mcreconcile.Request) (ctrl.Result, error) {
	var original corev1.ConfigMap
	if err := c.hub.Get(ctx, c.rules.originalKey(request.NamespacedName), &original); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	member, err := c.members.Get(ctx, request.ClusterName)
	if err != nil {
		return ctrl.Result{}, err
	}
	held := &corev1.ConfigMap{}
	if err := member.GetCache().Get(ctx, request.NamespacedName, held); apierrors.IsNotFound(err) {
		held = nil
	} else if err != nil || maps.Equal(held.Data, original.Data) {
		return ctrl.Result{}, err
	}
	return ctrl.Result{}, c.rules.write(ctx, member.GetClient(), request.NamespacedName, original.Data, held)
}
