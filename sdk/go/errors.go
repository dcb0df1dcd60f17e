package oarlock

import (
	"errors"

	"oarlock.dev/sdk/internal/exact"
	"oarlock.dev/sdk/internal/host"
	"oarlock.dev/sdk/internal/onepass"
)

// Error is a failed host call, with a Class, a Reason such as ClusterUnreachable, a Message and perhaps a Status.
type Error = host.Error

// Status is the API server's own answer in an [Error], with its code and the field of each cause.
type Status = host.Status

// StatusDetails and StatusCause are the parts of a [Status].
type (
	StatusDetails = host.StatusDetails
	StatusCause   = host.StatusCause
)

// Class says what can be concluded from an [Error].
type Class = host.Class

// Only OutcomeUnknown means that a write may have landed. Unavailable never means "absent".
const (
	NotFound       = host.NotFound
	AlreadyExists  = host.AlreadyExists
	Conflict       = host.Conflict
	Invalid        = host.Invalid
	Denied         = host.Denied
	Unavailable    = host.Unavailable
	OutcomeUnknown = host.OutcomeUnknown
	Exhausted      = host.Exhausted
	Failed         = host.Failed
)

// Is reports whether err is, or wraps, an [Error] of this class.
func Is(err error, class Class) bool {
	var failed *Error
	return errors.As(err, &failed) && failed.Class == class
}

// Terminal marks a failure that only a change can mend, so that the key is not retried.
func Terminal(err error) error {
	if err == nil {
		return nil
	}
	return terminal{err}
}

type terminal struct{ error }

func (t terminal) Unwrap() error { return t.error }

// decode passes an error on, and gives nil for no JSON.
func decode[T any](text []byte, err error) (*T, error) {
	if err != nil || text == nil {
		return nil, err
	}
	var value *T
	if err := exact.Decode(text, &value); err != nil {
		return nil, &Error{Class: Invalid, Reason: "Undecodable", Message: err.Error()}
	}
	return value, nil
}

// encode is for the SDK's own values, which always can be.
func encode(object map[string]any) []byte {
	text, _ := onepass.Encode(object)
	return text
}
