package oarlock

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"

	"oarlock.dev/sdk/internal/host"
)

// logHandler passes slog's records to the host. Groups become prefixes of the fields' names.
type logHandler struct {
	host   host.Host
	fields options
	prefix string
}

func (h *logHandler) Enabled(context.Context, slog.Level) bool { return true }

func (h *logHandler) WithGroup(name string) slog.Handler {
	return &logHandler{h.host, h.fields, h.prefix + name + "."}
}

func (h *logHandler) WithAttrs(attributes []slog.Attr) slog.Handler {
	fields := h.fields.with(nil)
	for _, attribute := range attributes {
		addField(fields, h.prefix, attribute)
	}
	return &logHandler{h.host, fields, h.prefix}
}

func (h *logHandler) Handle(_ context.Context, record slog.Record) error {
	fields, level := h.fields.with(nil), uint8(0)
	record.Attrs(func(attribute slog.Attr) bool {
		addField(fields, h.prefix, attribute)
		return true
	})
	for _, threshold := range []slog.Level{slog.LevelInfo, slog.LevelWarn, slog.LevelError} {
		if record.Level >= threshold {
			level++
		}
	}
	h.host.Log(level, record.Message, fields.encode())
	return nil
}

func addField(fields options, prefix string, attribute slog.Attr) {
	name, value := prefix+attribute.Key, attribute.Value.Resolve().Any()
	if group, isGroup := value.([]slog.Attr); isGroup {
		for _, inner := range group {
			addField(fields, name+".", inner)
		}
		return
	}
	_, isError := value.(error)
	if text, err := json.Marshal(value); err == nil && !isError {
		fields[name] = json.RawMessage(text)
	} else {
		fields[name] = fmt.Sprint(value)
	}
}
