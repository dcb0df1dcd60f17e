// Package tuning has the settings that the benchmark's Go programs share.
package tuning

import (
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"k8s.io/client-go/rest"
)

// Workers is as many as Oarlock gives one plugin on the hub by default.
const Workers = 24

// Unthrottled turns off the client's rate limit, and gzip, which only costs time on loopback.
func Unthrottled(config *rest.Config) *rest.Config {
	config.QPS, config.DisableCompression = -1, true
	return config
}

// ListWithoutStreaming makes informers start with a plain list. Call it before any client is made.
//
// Streaming saves nothing on a member's few objects, and with an old etcd it fails, at the cost of a round trip.
func ListWithoutStreaming() error {
	return os.Setenv("KUBE_FEATURE_WatchListClient", "false")
}

// CollectOnSignal lets the harness drop the garbage of the start, which Go would return only minutes later.
func CollectOnSignal() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGUSR1)
	for range signals {
		debug.FreeOSMemory()
		fmt.Println("garbage collected")
	}
}
