package onepass_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"oarlock.dev/sdk/internal/exact"
	"oarlock.dev/sdk/internal/merge"
	"oarlock.dev/sdk/internal/onepass"
)

// A target is a type, with a check that a text is decoded into it as encoding/json alone would.
type target struct {
	of      reflect.Type
	compare func(t *testing.T, text string)
}

func targetOf[T any]() target {
	return target{reflect.TypeFor[T](), func(t *testing.T, text string) {
		var got, expected T
		err, expectedErr := exact.Decode([]byte(text), &got), exact.Unmarshal([]byte(text), &expected)
		assertSame(t, text, got, expected, err, expectedErr)
	}}
}

func compareObject(t *testing.T, text string) {
	var expected merge.Object
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	expectedErr := decoder.Decode(&expected)
	got, err := merge.Decode([]byte(text))
	assertSame(t, text, got, expected, err, expectedErr)
}

func assertSame(t *testing.T, input, got, expected any, err, expectedErr error) {
	t.Helper()
	if !reflect.DeepEqual(got, expected) || fmt.Sprintf("%T %[1]v", err) != fmt.Sprintf("%T %[1]v", expectedErr) {
		t.Fatalf("for %q\ngot      %+v (%v)\nexpected %+v (%v)", input, got, err, expected, expectedErr)
	}
}

var targets = []target{
	targetOf[*usual](), targetOf[usual](), targetOf[[]*Meta](), targetOf[*unusual](), targetOf[any](),
	targetOf[*intOrString](), targetOf[int64](), {reflect.TypeFor[merge.Object](), compareObject},
}

func TestDecodingGivesWhatEncodingJSONGives(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, oddity := range []float64{0, 0.01, 0.05, 0.3} {
		for _, target := range targets {
			for range 4000 {
				target.compare(t, generator{random, oddity}.document(target.of))
			}
		}
	}
}

func FuzzDecodingGivesWhatEncodingJSONGives(f *testing.F) {
	seeds := generator{rand.New(rand.NewPCG(3, 4)), 0.01}
	for _, target := range targets {
		for range 20 {
			f.Add(seeds.document(target.of))
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, target := range targets {
			target.compare(t, text)
		}
	})
}

// Without this, a decoder that always gave up would pass the other tests.
func TestUsualJSONIsNotLeftToEncodingJSON(t *testing.T) {
	documents := generator{rand.New(rand.NewPCG(5, 6)), 0}
	for range 2000 {
		text := documents.document(reflect.TypeFor[usual]())
		if !onepass.Decode([]byte(text), new(usual), func(string) (any, bool) { return nil, true }) {
			t.Fatalf("gave up at %q", text)
		}
	}
}

func TestDeepNestingEndsAsInEncodingJSON(t *testing.T) {
	for _, depth := range []int{199, 200, 201, 9999, 10001} {
		lists := strings.Repeat("[", depth) + strings.Repeat("]", depth)
		structs := strings.Repeat(`{"Next":`, depth) + "null" + strings.Repeat("}", depth)
		for _, text := range []string{structs, `{"Any":` + lists + "}", `{"unknown":` + lists + "}", `{"Raw":` + lists + "}"} {
			targetOf[usual]().compare(t, text)
		}
	}
}

func TestNumbersAtTheLimitsOfAFloatKeepTheirValue(t *testing.T) {
	var got []any
	err := exact.Decode([]byte("[9007199254740992,9007199254740993,-0]"), &got)
	if err != nil || got[0] != float64(1<<53) || got[1] != int64(1<<53+1) || !math.Signbit(got[2].(float64)) {
		t.Fatalf("%#v (%v)", got, err)
	}
}

func TestADecodedValueSharesNothingWithTheText(t *testing.T) {
	text := []byte(`{"kind":"a","Named":{"b":"c"},"Free":{"d":["e",1]},"Raw":[2]}`)
	var got, expected usual
	err, expectedErr := exact.Decode(text, &got), exact.Unmarshal(bytes.Clone(text), &expected)
	object, _ := merge.Decode(text)
	expectedObject, _ := merge.Decode(bytes.Clone(text))
	clear(text)
	assertSame(t, "a text that is then cleared", []any{got, object}, []any{expected, expectedObject}, err, expectedErr)
}
