// Package exact decodes JSON without rounding large integers.
package exact

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strconv"

	"oarlock.dev/sdk/internal/onepass"
)

const (
	// A float64 holds every integer up to this size.
	maxExact = 1 << 53
	// Any larger integer has at least this many digits.
	maxExactDigits = 16
)

// Decode is [Unmarshal] for a value that is zero, which is much quicker.
func Decode[T any](text []byte, into *T) error {
	if onepass.Decode(text, into, number) {
		return nil
	}
	return Unmarshal(text, into)
}

// number gives what an `any` holds for a number, and reports false if that is too large for a float64.
func number(literal string) (any, bool) {
	if len(literal) >= maxExactDigits {
		if whole, err := strconv.ParseInt(literal, 10, 64); err == nil && (whole > maxExact || whole < -maxExact) {
			return whole, true
		}
	}
	fraction, err := strconv.ParseFloat(literal, 64)
	return fraction, err == nil
}

// Unmarshal is like [json.Unmarshal], but an integer beyond 2^53 that is decoded as an `any` is an int64.
func Unmarshal(text []byte, target any) error {
	if !hasLongNumber(text) {
		return json.Unmarshal(text, target)
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	err := decoder.Decode(target)
	convertIn(reflect.ValueOf(target))
	return err
}

// hasLongNumber may also find digits in a string, which only costs time.
func hasLongNumber(text []byte) bool {
	digits := 0
	for _, character := range text {
		if character < '0' || character > '9' {
			digits = 0
		} else if digits++; digits == maxExactDigits {
			return true
		}
	}
	return false
}

// convertIn replaces each json.Number that the decoder put into an `any` within value.
func convertIn(value reflect.Value) {
	// The decoder does not fill a type that decodes itself.
	if !value.IsValid() || reflect.PointerTo(value.Type()).Implements(reflect.TypeFor[json.Unmarshaler]()) {
		return
	}
	switch value.Kind() {
	case reflect.Interface:
		if !value.IsNil() && value.CanSet() {
			value.Set(reflect.ValueOf(convert(value.Interface())))
		}
	case reflect.Pointer:
		convertIn(value.Elem())
	case reflect.Struct:
		for position := range value.NumField() {
			if field := value.Type().Field(position); field.IsExported() || field.Anonymous {
				convertIn(value.Field(position))
			}
		}
	case reflect.Slice, reflect.Array:
		if value.Type().Elem().Kind() != reflect.Uint8 {
			for position := range value.Len() {
				convertIn(value.Index(position))
			}
		}
	case reflect.Map:
		for entries := value.MapRange(); value.CanSet() && entries.Next(); {
			// A map's entries cannot be changed in place.
			entry := reflect.New(value.Type().Elem()).Elem()
			entry.Set(entries.Value())
			convertIn(entry)
			value.SetMapIndex(entries.Key(), entry)
		}
	}
}

func convert(value any) any {
	switch value := value.(type) {
	case json.Number:
		// Kubernetes stores no number that is too large for this.
		converted, _ := number(string(value))
		return converted
	case []any:
		for position, item := range value {
			value[position] = convert(item)
		}
	case map[string]any:
		for name, field := range value {
			value[name] = convert(field)
		}
	}
	return value
}
