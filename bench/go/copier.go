package main

import (
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/multicluster-runtime/pkg/multicluster"
)

// copier does what examples/copier does: it applies each labelled ConfigMap to every member, under the same key.
type copier struct{}

func (copier) hubCache() cache.Options {
	options := cacheOptions("")
	options.DefaultLabelSelector = labels.SelectorFromSet(labels.Set{"example.com/copy": "true"})
	return options
}

// memberCache selects all ConfigMaps, because a copy has no label and may be in any namespace.
func (copier) memberCache(multicluster.ClusterName) cache.Options { return cacheOptions("") }

func (copier) copyKey(_ multicluster.ClusterName, original client.ObjectKey) client.ObjectKey {
	return original
}

func (copier) originalKey(copied client.ObjectKey) client.ObjectKey { return copied }

// write applies the data with force, as the plugin does, because whoever edits a field of the copy comes to own it.
//
// It goes through Patch, whose reply is protobuf. Apply asks for JSON, which takes longer to decode.
func (copier) write(ctx context.Context, member client.Client, key client.ObjectKey, data map[string]string, _ *corev1.ConfigMap) error {
	wanted := applycorev1.ConfigMap(key.Name, key.Namespace)
	wanted.Data = data
	body, err := json.Marshal(wanted)
	if err != nil {
		return err
	}
	target := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
	return member.Patch(ctx, target, client.RawPatch(types.ApplyPatchType, body), client.FieldOwner("copier"), client.ForceOwnership)
}
