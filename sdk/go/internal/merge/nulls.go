package merge

import (
	"bytes"
	"cmp"
	"encoding/json"
	"reflect"
	"strings"
)

// Body returns a value as it would be encoded, without the nulls that stand for unset fields.
//
// Those are a struct's nil fields, and nil pointers, maps and slices in a map. A plain nil in a map is meant, and stays.
// Lists are left as they are.
func Body(value any) (Object, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	object, err := Decode(text)
	// Most bodies have no null, and going through their types is slow.
	if bytes.Contains(text, []byte("null")) {
		dropUnset(reflect.ValueOf(value), object)
	}
	return object, err
}

func dropUnset(value reflect.Value, encoded any) {
	object, _ := encoded.(Object)
	if len(object) == 0 {
		return
	}
	for value.Kind() == reflect.Pointer || value.Kind() == reflect.Interface {
		value = value.Elem()
	}
	// What a type writes by itself cannot be matched with its fields.
	if !value.IsValid() || reflect.PointerTo(value.Type()).Implements(reflect.TypeFor[json.Marshaler]()) {
		return
	}
	switch value.Kind() {
	case reflect.Struct:
		dropUnsetFields(value, object)
	case reflect.Map:
		for entries := value.MapRange(); entries.Next(); {
			name, entry := entries.Key().String(), entries.Value()
			isPlainNil := entry.Kind() == reflect.Interface && entry.IsNil()
			if object[name] == nil && !isPlainNil {
				delete(object, name)
			}
			dropUnset(entry, object[name])
		}
	}
}

func dropUnsetFields(value reflect.Value, object Object) {
	for position := range value.NumField() {
		field := value.Type().Field(position)
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if field.Anonymous && name == "" {
			dropUnset(value.Field(position), object)
			continue
		}
		name = cmp.Or(name, field.Name)
		if object[name] == nil {
			delete(object, name)
		}
		dropUnset(value.Field(position), object[name])
	}
}
