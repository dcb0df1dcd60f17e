package onepass

import "strings"

// readAny reads a value that has no type to go by.
func (d *decoder) readAny(at, depth int) (value any, next int) {
	if depth > maxDepth {
		return nil, failed
	}
	switch byteAt(d.text, at) {
	case '"':
		return readString(d.text, at)
	case '{':
		object := map[string]any{}
		return object, d.readAnyMap(at, depth, object)
	case '[':
		items, hasMore := []any{}, false
		for at, hasMore = enter(d.text, at, '[', ']'); hasMore; at, hasMore = advance(d.text, at, ']') {
			value, at = d.readAny(at, depth+1)
			items = append(items, value)
		}
		return items, at
	case 't':
		return true, skipWord(d.text, at, "true")
	case 'f':
		return false, skipWord(d.text, at, "false")
	case 'n':
		return nil, skipWord(d.text, at, "null")
	}
	if next = skipNumber(d.text, at); next == failed {
		return nil, failed
	}
	value, isValid := d.number(strings.Clone(d.text[at:next]))
	if !isValid {
		return nil, failed
	}
	return value, next
}

func (d *decoder) readAnyMap(at, depth int, into map[string]any) int {
	var hasMore bool
	for at, hasMore = enter(d.text, at, '{', '}'); hasMore; at, hasMore = advance(d.text, at, '}') {
		key, end := readString(d.text, at)
		into[key], at = d.readAny(skipColon(d.text, end), depth+1)
	}
	return at
}
