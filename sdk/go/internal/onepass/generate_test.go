package onepass_test

import (
	"cmp"
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"strings"
	"time"
)

var (
	oddNumbers = strings.Fields(`-0 -1 127 128 -128 -129 255 256 32767 32768 -32769 2147483647 2147483648 -2147483648
		-2147483649 4294967295 4294967296 9007199254740992 9007199254740993 -9007199254740993 9223372036854775807
		9223372036854775808 -9223372036854775808 -9223372036854775809 18446744073709551615 18446744073709551616
		36893488147419103233 1.0 0.1 1e2 1E+2 1e-400 1e39 1e999 16777217.0000000001 01 -01 - 1. .5 +1 1e 0x1 1_0`)
	usualPieces = []string{"a", "web", "a longer piece of text", " ", "é", "日本語", "😀", `\n`, `\"`, `\\`, `\/`, `\b\f\r\t`, `\u00e9`, `\u0000`, "<", ">", "&", "\x7f", "\u2028"}
	oddPieces   = []string{`\ud83d\ude00`, `\ud83d`, `\ude00`, `\u12`, `\u+123`, `\u1_23`, `\x`, `\'`, `\`, `"`, "\xff", "\xc3", "\xed\xa0\x80", "\n", "\x00", "\x1f"}
	oddValues   = strings.Fields(`null null null true false nul tru nulll {} [] "" "1" "\"a\"" 1 [1,] [,] {"a"} {"a":1,} {a:1} [null] {"a":null} [1} {"a":1]`)
)

// A generator writes JSON for a type.
type generator struct {
	*rand.Rand
	// oddity is the chance of each thing that is irregular or wrong.
	oddity float64
}

func (g generator) isOdd() bool { return g.Float64() < g.oddity }

func (g generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g generator) space() string { return g.pick("", "", "", "", "", "", " ", "\n\t\r ") }

func (g generator) several(most int, separator string, part func() string) string {
	parts := make([]string, g.IntN(most+1))
	for position := range parts {
		parts[position] = part()
	}
	return strings.Join(parts, separator)
}

func (g generator) document(of reflect.Type) string {
	text := g.value(of, 0)
	if at := g.IntN(len(text)); g.isOdd() {
		return text[:at] + g.pick("", text[at+1:], text[at:]+"x", text[at:]+"{}", g.pick(",", "\x00", "\v", "}")+text[at:])
	}
	return text
}

func (g generator) value(of reflect.Type, depth int) string {
	return g.space() + g.bareValue(of, depth) + g.space()
}

func (g generator) bareValue(of reflect.Type, depth int) string {
	switch {
	case g.isOdd():
		return g.pick(g.pick(oddValues...), g.pick(oddNumbers...), g.text())
	case depth > 4 && of.Kind() != reflect.String:
		return "null"
	case of.ConvertibleTo(reflect.TypeFor[struct{ time.Time }]()) || of == reflect.TypeFor[time.Time]() || of == reflect.TypeFor[timestamp]():
		return g.pick(`"2026-03-01T10:00:00Z"`, `"2026-03-01T10:00:00.5Z"`, "null")
	case of == reflect.TypeFor[intOrString]():
		return g.pick("80", g.text(), "null")
	case of == reflect.TypeFor[json.RawMessage]():
		return g.bareValue(reflect.TypeFor[any](), depth)
	case of == reflect.TypeFor[[]byte]():
		return g.pick(`""`, `"YQ=="`, `"YW\nJj"`, "[1,2]")
	}
	switch of.Kind() {
	case reflect.String:
		return g.text()
	case reflect.Bool:
		return g.pick("true", "false")
	case reflect.Pointer:
		return g.bareValue(of.Elem(), depth)
	case reflect.Interface:
		types := []any{"", true, 0.0, []any{}, map[string]any{}}
		return g.bareValue(reflect.TypeOf(types[g.IntN(len(types))]), depth)
	case reflect.Slice, reflect.Array:
		return "[" + g.space() + g.several(3, ",", func() string { return g.value(of.Elem(), depth+1) }) + "]"
	case reflect.Map:
		return "{" + g.space() + g.several(3, ",", func() string { return g.entry(g.pick(g.text(), `"1"`), of.Elem(), depth) }) + "}"
	case reflect.Struct:
		return "{" + g.space() + g.fields(of, depth) + "}"
	}
	if g.oddity > 0 && g.IntN(2) == 0 {
		return g.pick(oddNumbers...)
	}
	return g.pick("0", "7", "100")
}

func (g generator) entry(key string, of reflect.Type, depth int) string {
	return g.space() + key + g.space() + ":" + g.value(of, depth+1)
}

// fields writes some of a struct's fields, and others that it lacks.
func (g generator) fields(of reflect.Type, depth int) string {
	known := append(reflect.VisibleFields(of), reflect.StructField{Name: "unknown", Type: reflect.TypeFor[any]()})
	var entries []string
	for _, position := range g.Perm(len(known))[:g.IntN(min(len(known), 5)+1)] {
		field := known[position]
		tagged, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		key := cmp.Or(tagged, field.Name)
		if tagged == "-" {
			key = field.Name
		}
		key = g.pick(key, key, key, strings.ToUpper(key), strings.ToLower(key), strings.ToUpper(key[:1])+key[1:])
		if g.isOdd() {
			key = g.pick(field.Name, "", "-", "k", strings.NewReplacer("k", "\u212a", "s", "\u017f").Replace(key), strings.ReplaceAll(key, "a", `\u0061`))
		}
		for again := true; again; again = g.oddity > 0 && g.IntN(4) == 0 {
			entries = append(entries, g.entry(`"`+key+`"`, field.Type, depth))
		}
	}
	return strings.Join(entries, ",")
}

func (g generator) text() string {
	return `"` + g.several(4, "", func() string {
		if g.isOdd() {
			return g.pick(oddPieces...)
		}
		return g.pick(usualPieces...)
	}) + `"`
}
