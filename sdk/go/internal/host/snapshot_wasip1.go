//go:build oarlock_snapshot

// `oarlock build` sets that tag, lets the linker reach into the runtime, and calls the exports below.

package host

import (
	"math/rand/v2"
	"runtime"
	"time"
	"unsafe"
)

// The runtime's generator, as runtime/rand.go declares it. If that changes, the build's check of reseeding fails.
//
//go:linkname globalRand runtime.globalRand
var globalRand struct {
	lock     uintptr
	seed     [32]byte
	state    [38]uint64
	isSeeded bool
}

// WebAssembly has this one thread.
//
//go:linkname mainThread runtime.m0
var mainThread byte

//go:linkname seedRuntime runtime.randinit
func seedRuntime()

//go:linkname seedThread runtime.mrandinit
func seedThread(thread unsafe.Pointer)

// A generator draws random numbers. One that has a state of its own also has a function to seed it anew.
type generator struct {
	draw   func() uint64
	reseed func()
}

// The first is behind math/rand, math/rand/v2, hash/maphash and the order of maps.
var generators = []generator{{draw: rand.Uint64}}

//go:wasmexport oarlock_prepare
func prepare() {
	for _, work := range BeforeSnapshot {
		work()
	}
	// So that no instance starts with a collection that is nearly due.
	runtime.GC()
	primeAllocator()
}

// What [primeAllocator] allocates is kept here, so that it is on the heap.
var (
	plainBlock   []byte
	pointerBlock []*byte
)

// primeAllocator allocates a block of each small size, with and without pointers. After a collection, the first of each
// makes the runtime look for a span, and in an instance each page that this touches is a page fault.
func primeAllocator() {
	const word, largest = 8, 4096
	// The runtime's sizes lie further apart as they grow.
	for words := 1; words*word <= largest; words += 1 + words/16 {
		plainBlock, pointerBlock = make([]byte, words*word), make([]*byte, words)
	}
}

//go:wasmexport oarlock_resume
func resume() {
	// The WASI adapter takes its memory at its first call.
	growStack(0)
	time.Now()
	kept = used

	globalRand.isSeeded = false
	seedRuntime()
	seedThread(unsafe.Pointer(&mainThread))
	for _, generator := range generators {
		if generator.reseed != nil {
			generator.reseed()
		}
	}
}

//go:wasmexport oarlock_probe
func probe(position uint32) uint64 {
	if int(position) >= len(generators) {
		return 0
	}
	return generators[position].draw() | 1
}
