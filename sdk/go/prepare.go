package oarlock

import (
	"encoding/json"

	"oarlock.dev/sdk/internal/merge"
	"oarlock.dev/sdk/internal/onepass"
)

// prepareCodecs has the types analysed that the plugin will decode and encode. That happens once for each type, so
// before a snapshot it spares every instance the work.
func (m Manifest) prepareCodecs() {
	for _, source := range m.Reconciles {
		source.Kind.prepareCodec()
	}
	for _, rule := range m.Permissions {
		rule.Kind.prepareCodec()
	}
	for _, webhook := range m.Webhooks {
		webhook.Kind.prepareCodec()
	}
	Kind[bare]{}.prepareCodec()
	onepass.Prepare[requestContext]()
	onepass.Prepare[merge.Object]()
	onepass.Prepare[*Member]()
	onepass.Prepare[*[]Member]()
	// A patch is often made of these.
	_, _ = json.Marshal(map[string]any{"": []any{"", true, 0, int64(0), []string{}, map[string]string{}, MergePatch}})
}

func (Kind[T]) prepareCodec() {
	onepass.Prepare[[]*T]()
	// A type's own MarshalJSON need not expect an empty value.
	defer func() { _ = recover() }()
	var object T
	_, _ = json.Marshal(&object)
	_, _ = decode[T]([]byte(`{"metadata":{"name":"a","creationTimestamp":"2000-01-01T00:00:00Z"}}`), nil)
}
