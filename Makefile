# Every target first installs the toolchain of environment.yml into .tools.

TOOLS := $(CURDIR)/.tools
ARCH := $(shell uname -m)
export PATH := $(TOOLS)/env/bin:$(PATH)
export CC := $(ARCH)-conda-linux-gnu-cc
export AR := $(ARCH)-conda-linux-gnu-ar
export CARGO_TARGET_$(shell uname -m | tr a-z A-Z)_UNKNOWN_LINUX_GNU_LINKER := $(CC)
export CGO_ENABLED := 0
export CARGO_TARGET_DIR := $(CURDIR)/target

CARGO := "$(TOOLS)/env/bin/cargo"
# By path, because `cargo clippy` may prefer rustup's copy, and with it another toolchain.
FMT := "$(TOOLS)/env/bin/cargo-fmt" fmt
CLIPPY := "$(TOOLS)/env/bin/cargo-clippy" clippy
BIOME := biome check --error-on-warnings --indent-style=space --line-width=120 host/src/admin/dashboard
# Always the whole workspace: another selection has other features, and would compile Wasmtime again.
NATIVE := --release --workspace $(CARGO_FLAGS)
WASM := --profile plugin --target wasm32-unknown-unknown
MODULES := target/wasm32-unknown-unknown/plugin
SHIPPED := remotecluster clusterstatus chaosmonitor

# $(call plugins,CRATES,FOLDER) builds crates and wraps each into FOLDER/CRATE.wasm.
plugins = $(CARGO) build $(WASM) $(addprefix -p ,$(1)) && mkdir -p $(2) && \
	for name in $(1); do dist/oarlock componentize $(MODULES)/$$name.wasm -o $(2)/$$name.wasm || exit; done

.NOTPARALLEL:
.PHONY: build demo test test-system soak bench lint fmt tools examples clean

build: tools
	$(CARGO) build $(NATIVE) --bins
	install -D target/release/oarlock dist/oarlock
	$(call plugins,$(SHIPPED),dist/plugins)

examples: build
	$(call plugins,copier,target/plugins)

# KEEP=1 leaves the fleet up afterwards, and prints its kubeconfigs.
demo: build
	$(CARGO) build $(WASM) -p greeter --features second
	mkdir -p target/plugins && dist/oarlock componentize $(MODULES)/greeter.wasm -o target/plugins/greeter-2.wasm
	$(call plugins,greeter,target/plugins)
	$(CARGO) build $(NATIVE) --example oarlock-demo
	target/release/examples/oarlock-demo $(if $(KEEP),--keep)

# TEST=WORD runs only the tests with that word in their name.
# OARLOCK_UPSTREAM_CRDS=FOLDER runs the plugins' tests on the real CRDs, as docs/development.md describes.
test: examples .tools/helm3/.installed
	$(call plugins,sample puppet,target/plugins)
	$(CARGO) test $(NATIVE) --no-fail-fast $(TEST)

# The tests that need chromedriver, Chromium and promtool on PATH.
test-system:
	$(MAKE) test TEST="--test e2e -- --ignored"

# The tests include a short run. OARLOCK_SEED picks another sequence of faults.
STEPS := 300
soak:
	OARLOCK_SOAK_STEPS=$(STEPS) $(MAKE) test TEST="--test e2e soak"

# BENCH=--quick only shows that it works. BENCH=--help lists the other options.
bench: build
	$(call plugins,workloads,target/plugins)
	go -C bench/go build -ldflags=-s -o "$(CURDIR)/target/bench/controller-runtime" .
	$(CARGO) build $(NATIVE) --example oarlock-bench --example bench-kube-rs
	target/release/examples/oarlock-bench $(BENCH)

lint: tools
	$(FMT) --all --check
	$(CLIPPY) --workspace --all-targets -- -D warnings
	$(CLIPPY) --target wasm32-unknown-unknown -p puppet -- -D warnings
	! gofmt -l bench/go | grep .
	go -C bench/go vet .
	$(BIOME)

fmt: tools
	$(FMT) --all
	gofmt -w bench/go
	$(BIOME) --write

tools: .tools/env/.installed

.tools/env/.installed: environment.yml
.tools/helm3/.installed: tests/helm3.yml
.tools/env/.installed .tools/helm3/.installed:
	scripts/create-env.sh $^ "$(CURDIR)/$(@D)"
	touch $@

clean:
	rm -rf dist target
