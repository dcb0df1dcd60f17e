// Package onepass decodes and encodes the usual JSON several times quicker than encoding/json, with the same result.
// Anything else is left to encoding/json, and so is every error.
package onepass

import (
	"encoding/base64"
	"encoding/json"
	"reflect"
	"unsafe"
)

// Number gives what an `any` is to hold for a valid number in JSON, or else false.
type Number func(literal string) (any, bool)

// Decode fills a value that is zero. At anything irregular or wrong it makes the value zero again and reports false, for
// the caller to use encoding/json. It may have called UnmarshalJSON methods by then.
func Decode[T any](text []byte, into *T, number Number) bool {
	if decode(text, planFor(reflect.TypeFor[T]()), unsafe.Pointer(into), number) {
		return true
	}
	var zero T
	*into = zero
	return false
}

type decoder struct {
	// text shares its memory with bytes.
	text   string
	bytes  []byte
	number Number
}

func decode(text []byte, p *plan, into unsafe.Pointer, number Number) bool {
	if len(text) >= failed {
		return false
	}
	d := decoder{text: unsafe.String(unsafe.SliceData(text), len(text)), bytes: text, number: number}
	return skipSpace(d.text, d.read(skipSpace(d.text, 0), 0, p, into)) == len(text)
}

// read stores a value at a place of the plan's type. The place is zero, unless an object has a key twice.
func (d *decoder) read(at, depth int, p *plan, into unsafe.Pointer) int {
	first := byteAt(d.text, at)
	if depth > maxDepth || p.form == irregular {
		return failed
	}
	if first == 'n' && p.form != asUnmarshaler {
		switch p.form {
		case asAny, asPointer, asSlice, asStringMap, asAnyMap, asMap:
			reflect.NewAt(p.of, into).Elem().SetZero()
		}
		return skipWord(d.text, at, "null")
	}
	switch p.form {
	case asString:
		*(*string)(into), at = readString(d.text, at)
		return at
	case asBool:
		if *(*bool)(into) = first == 't'; first == 't' {
			return skipWord(d.text, at, "true")
		}
		return skipWord(d.text, at, "false")
	case asInt, asUint:
		return readInteger(d.text, at, p, into)
	case asFloat:
		return readFloat(d.text, at, p, into)
	case asAny:
		*(*any)(into), at = d.readAny(at, depth)
		return at
	case asPointer:
		pointer := (*unsafe.Pointer)(into)
		if *pointer == nil {
			*pointer = reflect.New(p.element.of).UnsafePointer()
		}
		return d.read(at, depth, p.element, *pointer)
	case asStruct:
		return d.readStruct(at, depth, p, into)
	case asSlice:
		if first == '"' && p.element.of.Kind() == reflect.Uint8 {
			return d.readBase64(at, (*[]byte)(into))
		}
		return d.readSlice(at, depth, p, into)
	case asStringMap:
		return d.readStringMap(at, madeMap[string](into))
	case asAnyMap:
		return d.readAnyMap(at, depth, madeMap[any](into))
	case asMap:
		return d.readMap(at, depth, p, into)
	}
	end := skipValue(d.text, at, depth)
	if end == failed || reflect.NewAt(p.of, into).Interface().(json.Unmarshaler).UnmarshalJSON(d.bytes[at:end:end]) != nil {
		return failed
	}
	return end
}

// readStruct is where most of the time goes. Calls are slow in WebAssembly, so it makes none for the punctuation of
// compact JSON.
func (d *decoder) readStruct(at, depth int, p *plan, into unsafe.Pointer) int {
	text := d.text
	at, hasMore := enter(text, at, '{', '}')
	for hasMore {
		end, isPlain := skipString(text, at)
		if !isPlain {
			return failed
		}
		field := p.field(text[at+1 : end-1])
		if at = end + 1; byteAt(text, end) != ':' || byteAt(text, at) <= ' ' {
			at = skipColon(text, end)
		}
		if field == nil {
			at = skipValue(text, at, depth+1)
		} else {
			at = d.read(at, depth+1, field.plan, unsafe.Add(into, field.offset))
		}
		if byteAt(text, at) == ',' && byteAt(text, at+1) == '"' {
			at++
		} else {
			at, hasMore = advance(text, at, '}')
		}
	}
	return at
}

func (d *decoder) readSlice(at, depth int, p *plan, into unsafe.Pointer) int {
	slice := reflect.NewAt(p.of, into).Elem()
	// For a key that comes twice, encoding/json decodes over the earlier items.
	if !slice.IsNil() {
		return failed
	}
	length, hasMore := 0, false
	for at, hasMore = enter(d.text, at, '[', ']'); hasMore; at, hasMore = advance(d.text, at, ']') {
		slice.Grow(1)
		slice.SetLen(length + 1)
		at = d.read(at, depth+1, p.element, unsafe.Add(slice.UnsafePointer(), uintptr(length)*p.element.size))
		length++
	}
	if length == 0 {
		slice.Set(reflect.MakeSlice(p.of, 0, 0))
	}
	return at
}

func (d *decoder) readBase64(at int, into *[]byte) int {
	encoded, end := readString(d.text, at)
	decoded, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return failed
	}
	*into = decoded
	return end
}

// madeMap returns the map at a place, which it first makes if that is nil.
func madeMap[V any](place unsafe.Pointer) map[string]V {
	entries := (*map[string]V)(place)
	if *entries == nil {
		*entries = map[string]V{}
	}
	return *entries
}

// readStringMap is [decoder.readMap] without reflection, for labels and annotations.
func (d *decoder) readStringMap(at int, into map[string]string) int {
	var hasMore bool
	for at, hasMore = enter(d.text, at, '{', '}'); hasMore; at, hasMore = advance(d.text, at, '}') {
		key, end := readString(d.text, at)
		into[key], at = readString(d.text, skipColon(d.text, end))
	}
	return at
}

func (d *decoder) readMap(at, depth int, p *plan, into unsafe.Pointer) int {
	entries := reflect.NewAt(p.of, into).Elem()
	if entries.IsNil() {
		entries.Set(reflect.MakeMap(p.of))
	}
	key, value, hasMore := reflect.New(p.of.Key()).Elem(), reflect.New(p.element.of), false
	for at, hasMore = enter(d.text, at, '{', '}'); hasMore; at, hasMore = advance(d.text, at, '}') {
		name, end := readString(d.text, at)
		key.SetString(name)
		at = d.read(skipColon(d.text, end), depth+1, p.element, value.UnsafePointer())
		entries.SetMapIndex(key, value.Elem())
		value.Elem().SetZero()
	}
	return at
}
