// Package tuning has the settings that the benchmark's Go programs share.
package tuning

import (
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"runtime/pprof"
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

// ProfileCPU writes a profile for Go's PGO into the folder that CPU_PROFILES names, if it names one. Call the result
// before the program ends.
func ProfileCPU() (stop func(), err error) {
	folder := os.Getenv("CPU_PROFILES")
	if folder == "" {
		return func() {}, nil
	}
	file, err := os.CreateTemp(folder, "*.pprof")
	if err != nil {
		return nil, err
	}
	return pprof.StopCPUProfile, pprof.StartCPUProfile(file)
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
