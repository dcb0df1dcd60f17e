package main

import (
	"context"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/multicluster-runtime/pkg/multicluster"
)

const fanoutNamespace = "fanout"

// fanout copies the ConfigMaps of one namespace on the hub. A member's copy is in the namespace of its name.
type fanout struct{}

func (fanout) hubCache() cache.Options { return cacheOptions(fanoutNamespace) }

func (fanout) memberCache(member multicluster.ClusterName) cache.Options {
	return cacheOptions(string(member))
}

func (fanout) copyKey(member multicluster.ClusterName, original client.ObjectKey) client.ObjectKey {
	return client.ObjectKey{Namespace: string(member), Name: original.Name}
}

func (fanout) originalKey(copied client.ObjectKey) client.ObjectKey {
	return client.ObjectKey{Namespace: fanoutNamespace, Name: copied.Name}
}

// write creates or updates the copy. The client decodes the reply into the object, so that shares nothing with a cache.
func (fanout) write(ctx context.Context, member client.Client, key client.ObjectKey, data map[string]string, held *corev1.ConfigMap) error {
	if held == nil {
		meta := metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}
		return member.Create(ctx, &corev1.ConfigMap{ObjectMeta: meta, Data: maps.Clone(data)})
	}
	return member.Update(ctx, &corev1.ConfigMap{ObjectMeta: *held.ObjectMeta.DeepCopy(), Data: maps.Clone(data)})
}
