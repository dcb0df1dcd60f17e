package oarlock

import (
	"context"
	"encoding/json"
	"iter"
	"maps"

	"oarlock.dev/sdk/internal/exact"
	"oarlock.dev/sdk/internal/host"
)

// Hub is the management cluster's name.
const Hub = ""

// API is the objects of one kind on one cluster. Reads are tracked: the key runs again when their answer changes.
// Methods that take an object use its namespace, if it has one.
type API[T any] struct {
	kind                   Kind[T]
	cluster, namespace     string
	read, selectors, write options
}

type options map[string]any

func (o options) with(more options) options {
	joined := options{}
	maps.Copy(joined, o)
	maps.Copy(joined, more)
	return joined
}

func (o options) encode() []byte {
	if len(o) == 0 {
		return nil
	}
	return encode(o)
}

// On returns the kind's objects on a member, or on the [Hub].
func (k Kind[T]) On(cluster string) API[T] { return API[T]{kind: k, cluster: cluster} }

// In works in one namespace.
func (a API[T]) In(namespace string) API[T] {
	a.namespace = namespace
	return a
}

// Live reads from the server instead of the cache. Such reads are not tracked.
func (a API[T]) Live() API[T] {
	a.read = a.read.with(options{"live": true})
	return a
}

// Fields reads only these dotted paths, and the object's identity. Other changes do not wake the key.
func (a API[T]) Fields(paths ...string) API[T] {
	a.read = a.read.with(options{"fields": append([]string{}, paths...)})
	return a
}

// Labels lists by a label selector, such as "app=web,tier in (a,b)".
func (a API[T]) Labels(selector string) API[T] {
	a.selectors = a.selectors.with(options{"labelSelector": selector})
	return a
}

// Matching lists by a selector on any fields, such as "spec.nodeName=a".
func (a API[T]) Matching(selector string) API[T] {
	a.selectors = a.selectors.with(options{"fieldSelector": selector})
	return a
}

// Subresource writes to a subresource, which a [Rule] must name.
func (a API[T]) Subresource(name string) API[T] {
	a.write = a.write.with(options{"subresource": name})
	return a
}

// Status writes to the status subresource.
func (a API[T]) Status() API[T] { return a.Subresource("status") }

// DryRun has the server check writes without storing them.
func (a API[T]) DryRun() API[T] {
	a.write = a.write.with(options{"dryRun": true})
	return a
}

// Get returns the object, or nil if it does not exist.
func (a API[T]) Get(ctx context.Context, name string) (*T, error) {
	reply, err := host.Of(ctx).Get(a.at(""), name, a.read.encode())
	received.add(reply)
	return decode[T](reply, err)
}

// GetSubresource decodes a subresource such as scale into a pointer, and reports whether the object exists. It asks the
// server, and is not tracked. The subresource log is a string, and takes parameters such as container and tailLines.
func (a API[T]) GetSubresource(ctx context.Context, name, subresource string, parameters map[string]string, into any) (bool, error) {
	asked := options{"live": true, "subresource": subresource}
	if len(parameters) > 0 {
		asked["parameters"] = parameters
	}
	reply, err := host.Of(ctx).Get(a.at(""), name, asked.encode())
	if reply == nil {
		return false, err
	}
	if err := exact.Unmarshal(reply, into); err != nil {
		return false, &Error{Class: Invalid, Reason: "Undecodable", Message: err.Error()}
	}
	return true, nil
}

// List returns the selected objects, sorted by namespace and name.
func (a API[T]) List(ctx context.Context) (all []*T, err error) {
	for object, err := range a.All(ctx) {
		if err != nil {
			return nil, err
		}
		all = append(all, object)
	}
	return all, nil
}

// All is like [API.List], but holds one page in memory at a time. An object that cannot be decoded fails alone.
func (a API[T]) All(ctx context.Context) iter.Seq2[*T, error] {
	return func(yield func(*T, error) bool) {
		eachPage := func(page []byte) bool {
			for object, err := range decodePage[T](page) {
				if !yield(object, err) {
					return false
				}
			}
			return true
		}
		if err := host.Of(ctx).List(a.at(""), a.read.with(a.selectors).encode(), eachPage); err != nil {
			yield(nil, err)
		}
	}
}

func decodePage[T any](page []byte) iter.Seq2[*T, error] {
	return func(yield func(*T, error) bool) {
		var objects []*T
		var texts []json.RawMessage
		if exact.Decode(page, &objects) != nil && json.Unmarshal(page, &texts) == nil {
			objects = nil
		}
		for _, object := range objects {
			if !yield(object, nil) {
				return
			}
		}
		for _, text := range texts {
			if !yield(decode[T](text, nil)) {
				return
			}
		}
	}
}

func (a API[T]) at(namespace string) host.Collection {
	if namespace == "" {
		namespace = a.namespace
	}
	return host.Collection{Cluster: a.cluster, APIVersion: a.kind.APIVersion, Resource: a.kind.Resource, Namespace: namespace}
}
