// Gives each namespace with a team label, on every cluster, a quota and a policy against traffic from other namespaces.
package main

import (
	"context"
	"errors"
	"log/slog"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	oarlock "oarlock.dev/sdk"
)

var (
	namespaces = oarlock.KindOf[corev1.Namespace]("v1", "Namespace", "namespaces")
	quotas     = oarlock.KindOf[corev1.ResourceQuota]("v1", "ResourceQuota", "resourcequotas")
	policies   = oarlock.KindOf[networkingv1.NetworkPolicy]("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
)

type settings struct {
	Quota corev1.ResourceList `json:"quota"`
}

var plugin = oarlock.Plugin{
	Manifest: oarlock.Manifest{
		Name:       "namespace-baseline",
		Version:    "0.1.0",
		Reconciles: []oarlock.Source{{Kind: namespaces, Clusters: oarlock.Everywhere(), LabelSelector: "team"}},
		Permissions: []oarlock.Rule{
			{Kind: quotas, Clusters: oarlock.Everywhere(), Verbs: oarlock.Apply},
			{Kind: policies, Clusters: oarlock.Everywhere(), Verbs: oarlock.Apply},
		},
	},
	Reconcile: reconcile,
}

func reconcile(ctx context.Context, request oarlock.Request) (oarlock.Result, error) {
	namespace, err := namespaces.From(request)
	if namespace == nil || namespace.DeletionTimestamp != nil {
		return oarlock.Result{}, err
	}
	chosen, err := oarlock.Settings[settings](ctx)
	if err != nil {
		return oarlock.Result{}, err
	}
	if len(chosen.Quota) == 0 {
		chosen.Quota = corev1.ResourceList{corev1.ResourcePods: resource.MustParse("100")}
	}
	slog.Debug("applying the baseline", "team", namespace.Labels["team"])

	// What is applied is watched, so drift is repaired with no more code.
	meta := metav1.ObjectMeta{Namespace: namespace.Name, Name: "baseline"}
	_, quotaErr := quotas.On(request.Cluster).Apply(ctx, corev1.ResourceQuota{ObjectMeta: meta, Spec: corev1.ResourceQuotaSpec{Hard: chosen.Quota}})
	fromInside := networkingv1.NetworkPolicyIngressRule{From: []networkingv1.NetworkPolicyPeer{{PodSelector: &metav1.LabelSelector{}}}}
	policy := networkingv1.NetworkPolicy{ObjectMeta: meta, Spec: networkingv1.NetworkPolicySpec{Ingress: []networkingv1.NetworkPolicyIngressRule{fromInside}}}
	_, policyErr := policies.On(request.Cluster).Apply(ctx, policy)
	return oarlock.Result{}, errors.Join(quotaErr, policyErr)
}

func init() { oarlock.Export(plugin) }

func main() {}
