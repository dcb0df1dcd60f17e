// Package controllers mirrors labelled ConfigMaps in the annotations of Secrets.
package controllers

import (
	"context"
	"encoding/json"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

type Mirror struct {
	client.Client
	Recorder record.EventRecorder
}

func (r *Mirror) SetupWithManager(mgr ctrl.Manager) error {
	label := func(object client.Object) []string { return []string{object.GetLabels()["mirror"]} }
	if err := mgr.GetFieldIndexer().IndexField(context.TODO(), &corev1.ConfigMap{}, "mirror", label); err != nil {
		return err
	}
	isLabelled := predicate.NewPredicateFuncs(func(object client.Object) bool { return label(object)[0] == "true" })
	return watchChannel(ctrl.NewControllerManagedBy(mgr).
		For(&corev1.ConfigMap{}, builder.WithPredicates(isLabelled)).
		Owns(&corev1.Secret{}).
		Watches(&corev1.Namespace{}, handler.EnqueueRequestsFromMapFunc(r.inNamespace))).
		Complete(r)
}

func (r *Mirror) inNamespace(ctx context.Context, namespace client.Object) (requests []ctrl.Request) {
	var maps corev1.ConfigMapList
	_ = r.List(ctx, &maps, client.InNamespace(namespace.GetName()), client.MatchingFields{"mirror": "true"})
	for _, item := range maps.Items {
		requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKey{Namespace: item.Namespace, Name: item.Name}})
	}
	return requests
}

func (r *Mirror) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	source, namespace := &corev1.ConfigMap{}, &corev1.Namespace{}
	if err := r.Get(context.TODO(), request.NamespacedName, source); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if encoded, isEncoded := source.BinaryData["protobuf"]; isEncoded {
		return ctrl.Result{}, source.Unmarshal(encoded)
	}
	if err := r.Get(ctx, client.ObjectKey{Name: request.Namespace}, namespace); err != nil {
		return ctrl.Result{}, err
	}
	mirror := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: request.Namespace, Name: request.Name}}
	result, err := controllerutil.CreateOrPatch(ctx, r.Client, mirror, func() error {
		mirror.Annotations = map[string]string{"text": source.Data["text"], "team": namespace.Labels["team"]}
		return controllerutil.SetControllerReference(source, mirror, r.Scheme())
	})
	if result == controllerutil.OperationResultCreated {
		r.Recorder.Event(source, corev1.EventTypeNormal, "Mirrored", "It has a mirror")
	}
	return ctrl.Result{}, err
}

// Stamp adds a key to each ConfigMap.
func Stamp(_ context.Context, request admission.Request) admission.Response {
	stamped := corev1.ConfigMap{Data: map[string]string{}}
	if err := json.Unmarshal(request.Object.Raw, &stamped); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	stamped.Data["admitted"] = "yes"
	text, _ := json.Marshal(stamped)
	return admission.PatchResponseFromRaw(request.Object.Raw, text)
}
