// Package oarlock is for writing Oarlock plugins in Go. Fill in a [Plugin], and pass it to [Export] in an init function.
//
// Objects are any structs that encoding/json can handle, such as those of k8s.io/api. The default
// slog logger writes to the host's log, and the time and crypto/rand packages work as usual. So does net/http
// with its default transport, for the endpoints that the operator gives a plugin whose manifest has HTTP.
//
// A number that is decoded as an `any` is a float64. An integer beyond 2^53, which that would round, is an int64.
package oarlock

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"oarlock.dev/sdk/internal/exact"
	"oarlock.dev/sdk/internal/host"
	"oarlock.dev/sdk/internal/logging"
)

// Plugin is a reconciler, admission webhooks, or both. Each call runs in a fresh instance, so state lives in the clusters.
type Plugin struct {
	Manifest Manifest
	// Reconcile brings the world in line with one object. An error is retried with backoff unless it is [Terminal].
	Reconcile func(context.Context, Request) (Result, error)
	// Admit decides on a request to one of the manifest's webhooks. It may read, but change nothing.
	Admit func(context.Context, Review) (Decision, error)
}

// Result is what follows a successful reconcile. The key always runs again when something that it read changes.
type Result struct {
	// RequeueAfter, if it is positive, has it run at the latest after this delay.
	RequeueAfter time.Duration
}

// Request names the object to reconcile. [Kind.From] decodes it.
type Request struct {
	// Cluster is a member's name, or [Hub].
	Cluster         string
	Namespace, Name string
	// Selected is false for an object that holds one of the manifest's finalizers, but no longer matches the manifest
	// or is on a member that is being drained.
	Selected bool

	at     host.Collection
	object []byte
}

// Export makes the plugin this program's. Call it in an init function, because main never runs.
func Export(plugin Plugin) {
	host.Exported = guest{plugin}
	host.BeforeSnapshot = append(host.BeforeSnapshot, plugin.Manifest.prepareCodecs)
}

// OnStart has a function run in each instance, before Reconcile or Admit. Call it in an init function.
//
// `oarlock build` runs the packages' initialisation once, and every instance starts from its result. So use this for a
// package's variable that needs the time or a random number.
func OnStart(work func()) { host.OnStart = append(host.OnStart, work) }

type guest struct{ plugin Plugin }

func (g guest) Manifest() []byte {
	text, err := json.Marshal(g.plugin.Manifest)
	if err != nil {
		panic(err)
	}
	return text
}

// requestContext is what the SDK needs of the context in the WIT's request.
type requestContext struct{ Selected bool }

func enter(to host.Host) context.Context {
	slog.SetDefault(slog.New(logging.New(to.Log, logging.Options{Lowest: math.MinInt})))
	return host.With(context.Background(), to)
}

func (g guest) Reconcile(to host.Host, asked host.Request) host.Outcome {
	if g.plugin.Reconcile == nil {
		return host.Outcome{Verdict: host.Terminal, Message: "the manifest reconciles a kind, but Plugin.Reconcile is nil"}
	}
	var facts requestContext
	if err := exact.Decode(asked.Context, &facts); err != nil {
		return host.Outcome{Verdict: host.Retry, Message: err.Error()}
	}
	received.begin(asked.Object)
	request := Request{asked.At.Cluster, asked.At.Namespace, asked.Name, facts.Selected, asked.At, asked.Object}
	switch result, err := g.plugin.Reconcile(enter(to), request); {
	case errors.As(err, new(terminal)):
		return host.Outcome{Verdict: host.Terminal, Message: err.Error()}
	case err != nil:
		return host.Outcome{Verdict: host.Retry, Message: err.Error()}
	case result.RequeueAfter > 0:
		return host.Outcome{Verdict: host.Again, Milliseconds: uint64(result.RequeueAfter.Milliseconds())}
	}
	return host.Outcome{}
}

// Settings decodes the plugin's settings from the host's configuration. The key runs again when they change.
func Settings[T any](ctx context.Context) (settings T, err error) {
	text, err := host.Of(ctx).Settings()
	if err != nil {
		return settings, err
	}
	if err := exact.Decode(text, &settings); err != nil {
		return settings, Terminal(fmt.Errorf("cannot decode the plugin's settings: %w", err))
	}
	return settings, nil
}
