package onepass

import (
	"encoding/json"
	"slices"
	"strconv"
)

// Encode is [json.Marshal] for an object that does not contain itself. That reflects on each entry of a map, so this
// writes the values that options and decoded JSON consist of, and asks it only for the others.
func Encode(object map[string]any) ([]byte, error) {
	const usualOptions = 64
	e := encoder{text: make([]byte, 0, usualOptions)}
	if e.write(object); e.hasFailed {
		return json.Marshal(object)
	}
	return e.text, nil
}

type encoder struct {
	text      []byte
	hasFailed bool
}

func (e *encoder) write(value any) {
	switch typed := value.(type) {
	case string:
		e.writeString(typed)
		return
	case bool:
		e.text = strconv.AppendBool(e.text, typed)
		return
	case json.Number:
		if skipNumber(string(typed), 0) == len(typed) {
			e.text = append(e.text, typed...)
			return
		}
	case map[string]any:
		if typed != nil {
			e.writeObject(typed)
			return
		}
	case []any:
		if typed != nil {
			writeList(e, typed, e.write)
			return
		}
	case []string:
		if typed != nil {
			writeList(e, typed, e.writeString)
			return
		}
	}
	e.marshal(value)
}

func (e *encoder) marshal(value any) {
	text, err := json.Marshal(value)
	e.text, e.hasFailed = append(e.text, text...), e.hasFailed || err != nil
}

func (e *encoder) writeObject(object map[string]any) {
	// A constant capacity keeps the names of most objects on the stack.
	names := make([]string, 0, 16)
	for name := range object {
		names = append(names, name)
	}
	slices.Sort(names)
	e.text = append(e.text, '{')
	for position, name := range names {
		if position > 0 {
			e.text = append(e.text, ',')
		}
		e.writeString(name)
		e.text = append(e.text, ':')
		e.write(object[name])
	}
	e.text = append(e.text, '}')
}

func writeList[T any](e *encoder, items []T, writeItem func(T)) {
	e.text = append(e.text, '[')
	for position, item := range items {
		if position > 0 {
			e.text = append(e.text, ',')
		}
		writeItem(item)
	}
	e.text = append(e.text, ']')
}

// needsNoEscape has the bytes that encoding/json writes as they are, wherever they stand in a string.
var needsNoEscape = func() (table [256]bool) {
	for character := ' '; character <= '~'; character++ {
		table[character] = !slices.Contains([]rune(`"\<>&`), character)
	}
	return table
}()

func (e *encoder) writeString(value string) {
	for position := range len(value) {
		if !needsNoEscape[value[position]] {
			e.marshal(value)
			return
		}
	}
	e.text = append(append(append(e.text, '"'), value...), '"')
}
