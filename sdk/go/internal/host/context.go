package host

import "context"

type key struct{}

// With returns a context whose calls go to this host.
func With(ctx context.Context, host Host) context.Context {
	return context.WithValue(ctx, key{}, host)
}

// Of returns the host behind a context.
func Of(ctx context.Context) Host {
	host, isThere := ctx.Value(key{}).(Host)
	if !isThere {
		panic("this context has no host: pass on the one that Reconcile or Admit was given")
	}
	return host
}
