package onepass_test

import (
	"encoding/json"
	"errors"
	"net/netip"
	"time"
)

// usual has only what the package decodes by itself.
type usual struct {
	typeMeta `json:",inline"`
	Meta     `json:"metadata"`
	Untagged string
	Lower    string `json:"same"`
	Upper    string `json:"SAME,omitempty"`
	Dash     string `json:"-,"`
	Skipped  string `json:"-"`
	hidden   string

	Bool    bool
	Int     int
	Int8    int8
	Int16   int16
	Int32   int32
	Uint8   uint8
	Uint32  uint32
	Uint64  uint64
	Float32 float32
	Float64 float64
	Any     any
	Bytes   []byte

	Pointer  *int32
	Pointers **string
	Next     *usual
	Items    []Meta
	Lists    [][]any
	Empties  []struct{}
	Free     map[string]any
	Named    labels
	Limits   map[name]*intOrString
	Structs  map[string]Meta

	Port     intOrString
	Optional *timestamp
	Raw      json.RawMessage
}

type typeMeta struct {
	Kind name `json:"kind"`
}

type Meta struct {
	Name    string            `json:"name"`
	Labels  map[string]string `json:"labels"`
	Created timestamp         `json:"created,omitzero"`
	Deleted time.Time         `json:"deleted"`
}

type (
	name   string
	labels map[string]string
)

// timestamp is like metav1.Time: it replaces the method of what it embeds, and takes null.
type timestamp struct {
	time.Time
	WasNull bool
}

func (t *timestamp) UnmarshalJSON(text []byte) error {
	t.WasNull = string(text) == "null"
	return t.Time.UnmarshalJSON(text)
}

// intOrString is like intstr.IntOrString, and keeps each text that it is given.
type intOrString struct {
	Int   int32
	Text  string
	Given []string
}

func (i *intOrString) UnmarshalJSON(text []byte) error {
	i.Given = append(i.Given, string(text))
	if text[0] == '"' {
		return json.Unmarshal(text, &i.Text)
	}
	if json.Unmarshal(text, &i.Int) != nil {
		return errors.New("neither an integer nor a string")
	}
	return nil
}

// unusual has a field for each thing that is left to encoding/json.
type unusual struct {
	Plain        string
	Quoted       int    `json:",string"`
	QuotedText   string `json:",omitempty,string"`
	Number       json.Number
	Array        [2]int
	Address      netip.Addr
	Upper        upper
	IntKeys      map[int]string
	TextKeys     map[upper]string
	Error        error
	NamedPointer namedPointer
	Unnamed      struct{ time.Time }
	ToUnnamed    *struct{ time.Time }
	ByPointer    struct{ *Meta }
	Shadowed     struct {
		Meta
		Own int `json:"name"`
	}
	Ambiguous struct {
		left
		right
	}
	TwoMethods struct {
		timestamp
		counted
	}
	HiddenTagged struct {
		typeMeta `json:"inner"`
	}
	NotStruct struct{ name }
	BadTag    struct {
		Field string `json:"a\\b"`
	}
	Kelvin struct {
		Field string `json:"\u212a"`
	}
}

type (
	left         struct{ Both, Left string }
	right        struct{ Both string }
	namedPointer *timestamp
	upper        string
	counted      struct{ Any any }
)

func (u *upper) UnmarshalText(text []byte) error {
	*u = upper("text:" + string(text))
	return nil
}

func (c *counted) UnmarshalJSON(text []byte) error {
	c.Any = len(text)
	return nil
}
