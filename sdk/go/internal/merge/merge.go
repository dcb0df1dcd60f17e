// Package merge makes and applies JSON merge patches (RFC 7386).
package merge

import (
	"bytes"
	"encoding/json"
	"reflect"

	"oarlock.dev/sdk/internal/onepass"
)

// Object is a decoded JSON object.
type Object = map[string]any

// Decode keeps numbers exact.
func Decode(text []byte) (object Object, err error) {
	if onepass.Decode(text, &object, func(literal string) (any, bool) { return json.Number(literal), true }) {
		return object, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	err = decoder.Decode(&object)
	return object, err
}

// Of returns a value as it would be encoded.
func Of(value any) (Object, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return Decode(text)
}

// Between returns the patch that turns before into after. Null counts as absent.
func Between(before, after Object) Object {
	patch := Object{}
	for name, old := range before {
		if old == nil || after[name] != nil {
			continue
		}
		patch[name] = nil
		// Go leaves an empty map out, and the object may have entries that were not read.
		if entries, isObject := old.(Object); isObject && len(entries) > 0 && (name == "labels" || name == "annotations") {
			patch[name] = Between(entries, nil)
		}
	}
	for name, value := range after {
		old, wasObject := before[name].(Object)
		if inner, isObject := value.(Object); isObject && wasObject {
			if change := Between(old, inner); len(change) > 0 {
				patch[name] = change
			}
		} else if value != nil && !reflect.DeepEqual(before[name], value) {
			patch[name] = value
		}
	}
	return patch
}

// IsEmpty reports whether a patch holds nothing but the version on which it is conditional.
func IsEmpty(patch Object) bool {
	metadata, hasMetadata := patch["metadata"].(Object)
	_, hasVersion := metadata["resourceVersion"]
	return hasMetadata && len(patch) == 1 && (len(metadata) == 0 || len(metadata) == 1 && hasVersion)
}

// Apply changes target, which may be nil, and returns it.
func Apply(target, patch Object) Object {
	if target == nil {
		target = Object{}
	}
	for name, change := range patch {
		switch change := change.(type) {
		case nil:
			delete(target, name)
		case Object:
			inner, _ := target[name].(Object)
			target[name] = Apply(inner, change)
		default:
			target[name] = change
		}
	}
	return target
}

// Meta returns a text field of an object's metadata, or "".
func Meta(object Object, field string) string {
	metadata, _ := object["metadata"].(Object)
	value, _ := metadata[field].(string)
	return value
}
