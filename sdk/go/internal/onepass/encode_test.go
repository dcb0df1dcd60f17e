package onepass_test

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"reflect"
	"testing"

	"oarlock.dev/sdk/internal/merge"
	"oarlock.dev/sdk/internal/onepass"
)

func TestEncodingGivesWhatEncodingJSONGives(t *testing.T) {
	objects := []merge.Object{nil}
	for _, value := range []any{
		merge.Object(nil), []any(nil), []string(nil), []string{}, []string{"a", `b\.c`}, name("a"), labels{"a": "b"},
		1, 0.5, math.NaN(), json.Number(""), json.Number("1x"), json.Number("01"),
	} {
		objects = append(objects, merge.Object{"a": value, "b": nil})
	}
	for character := range 256 {
		text := string([]byte{byte(character)})
		objects = append(objects, merge.Object{text: text})
	}
	documents := generator{rand.New(rand.NewPCG(7, 8)), 0.01}
	for range 4000 {
		object, _ := merge.Decode([]byte(documents.document(reflect.TypeFor[merge.Object]())))
		objects = append(objects, object)
	}
	for _, object := range objects {
		got, err := onepass.Encode(object)
		expected, expectedErr := json.Marshal(object)
		assertSame(t, object, string(got), string(expected), err, expectedErr)
	}
}
