package onepass

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
)

// A field is one of a struct's own, or of a struct that it embeds.
type field struct {
	// name is in ASCII, so only a key of its length, or one with other characters, can match it.
	name   string
	offset uintptr
	plan   *plan
}

// addFields adds the fields of a struct that is at this offset. It reports false if the struct is irregular.
func (p *plan) addFields(of reflect.Type, offset uintptr) bool {
	for position := range of.NumField() {
		declared := of.Field(position)
		tag := declared.Tag.Get("json")
		if tag == "-" || !declared.IsExported() && !declared.Anonymous {
			continue
		}
		name, options, _ := strings.Cut(tag, ",")
		if declared.Anonymous && name == "" {
			isPlainStruct := declared.Type.Kind() == reflect.Struct && !decodesItself(declared.Type)
			if !isPlainStruct || !hasOnly(options, "inline", "omitempty", "omitzero") || !p.addFields(declared.Type, offset+declared.Offset) {
				return false
			}
			continue
		}
		if !declared.IsExported() || !hasOnly(options, "string", "omitempty", "omitzero") {
			return false
		}
		added := field{cmp.Or(name, declared.Name), offset + declared.Offset, &plan{form: irregular}}
		if !strings.Contains(options, "string") {
			added.plan = findOrMakePlan(declared.Type)
		}
		if !p.addField(added) {
			return false
		}
	}
	return true
}

// addField refuses an unusual name and a second field of one name, for which encoding/json has rules of its own.
func (p *plan) addField(added field) bool {
	const usual = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./$@:"
	length := len(added.name)
	for len(p.fields) <= length {
		p.fields = append(p.fields, nil)
	}
	isTaken := slices.ContainsFunc(p.fields[length], func(held field) bool { return held.name == added.name })
	p.fields[length] = append(p.fields[length], added)
	return !isTaken && strings.Trim(added.name, usual) == ""
}

func hasOnly(options string, allowed ...string) bool {
	for option := range strings.SplitSeq(options, ",") {
		if option != "" && !slices.Contains(allowed, option) {
			return false
		}
	}
	return true
}

// field returns the field with this ASCII key as its name, or else the first that differs only in case, or else nil.
func (p *plan) field(key string) (found *field) {
	if len(key) >= len(p.fields) {
		return nil
	}
	candidates := p.fields[len(key)]
	for position := range candidates {
		const lowerCase = 0x20
		candidate := &candidates[position]
		if candidate.name[0]|lowerCase != key[0]|lowerCase {
			continue
		}
		if candidate.name == key {
			return candidate
		}
		if found == nil && strings.EqualFold(candidate.name, key) {
			found = candidate
		}
	}
	return found
}
