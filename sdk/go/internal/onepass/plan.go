package onepass

import (
	"encoding"
	"encoding/json"
	"reflect"
	"sync"
)

// A form is a way in which values are decoded.
type form uint8

const (
	// irregular values are left to encoding/json.
	irregular form = iota
	asString
	asBool
	asInt
	asUint
	asFloat
	asAny
	asPointer
	asStruct
	asSlice
	asStringMap
	asAnyMap
	asMap
	asUnmarshaler
)

// A plan is all that decoding needs to know about a type, so that it seldom has to ask package reflect.
type plan struct {
	form form
	of   reflect.Type
	size uintptr
	// element is for what a pointer, a slice or a map holds.
	element *plan
	// fields has a struct's fields by the length of their names, and then in the order of their declaration.
	fields [][]field
}

var (
	plansLock sync.Mutex
	plans     = map[reflect.Type]*plan{}
)

// Prepare makes the plans for T and the types in it, which the first [Decode] would otherwise do.
func Prepare[T any]() { planFor(reflect.TypeFor[T]()) }

func planFor(of reflect.Type) *plan {
	plansLock.Lock()
	defer plansLock.Unlock()
	return findOrMakePlan(of)
}

func findOrMakePlan(of reflect.Type) *plan {
	if known := plans[of]; known != nil {
		return known
	}
	made := &plan{form: formOf(of), of: of, size: of.Size()}
	// It is listed before it is complete, because a type may contain itself.
	plans[of] = made
	switch made.form {
	case asPointer, asSlice, asMap:
		made.element = findOrMakePlan(of.Elem())
	case asStruct:
		if !made.addFields(of, 0) {
			made.form = irregular
		}
	}
	return made
}

func formOf(of reflect.Type) form {
	if decodesItself(of) {
		// Whether encoding/json calls the method of a type without a name depends on where the value is.
		if of.Name() != "" && reflect.PointerTo(of).Implements(reflect.TypeFor[json.Unmarshaler]()) && !decodesFromStream(of) {
			return asUnmarshaler
		}
		return irregular
	}
	switch kind := of.Kind(); {
	case kind == reflect.String && of != reflect.TypeFor[json.Number]():
		return asString
	case kind == reflect.Bool:
		return asBool
	case kind >= reflect.Int && kind <= reflect.Int64:
		return asInt
	case kind >= reflect.Uint && kind <= reflect.Uint64:
		return asUint
	case kind == reflect.Float32 || kind == reflect.Float64:
		return asFloat
	case kind == reflect.Interface && of.NumMethod() == 0:
		return asAny
	case kind == reflect.Pointer && of.Name() == "":
		return asPointer
	case kind == reflect.Struct:
		return asStruct
	case kind == reflect.Slice:
		return asSlice
	case kind != reflect.Map || of.Key().Kind() != reflect.String || decodesItself(of.Key()):
		return irregular
	case of.ConvertibleTo(reflect.TypeFor[map[string]string]()):
		return asStringMap
	case of.ConvertibleTo(reflect.TypeFor[map[string]any]()):
		return asAnyMap
	}
	return asMap
}

func decodesItself(of reflect.Type) bool {
	pointer := reflect.PointerTo(of)
	return pointer.Implements(reflect.TypeFor[json.Unmarshaler]()) ||
		pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) || decodesFromStream(of)
}

// decodesFromStream reports whether a type has the method that encoding/json prefers with GOEXPERIMENT=jsonv2.
func decodesFromStream(of reflect.Type) bool {
	_, hasMethod := reflect.PointerTo(of).MethodByName("UnmarshalJSONFrom")
	return hasMethod
}
