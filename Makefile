# Every target first installs the toolchain of environment.yml into .tools.

TOOLS := $(CURDIR)/.tools
ARCH := $(shell uname -m)
# KUBERNETES=VERSION puts that version's API server before the usual one.
export OARLOCK_TEST_KUBERNETES := $(KUBERNETES)
export PATH := $(if $(KUBERNETES),$(TOOLS)/kubernetes-$(KUBERNETES)/bin:)$(TOOLS)/env/bin:$(PATH)
export CC := $(ARCH)-conda-linux-gnu-cc
export AR := $(ARCH)-conda-linux-gnu-ar
export CARGO_TARGET_$(shell uname -m | tr a-z A-Z)_UNKNOWN_LINUX_GNU_LINKER := $(CC)
export CGO_ENABLED := 0
# The host embeds the Python SDK's folder.
export PYTHONDONTWRITEBYTECODE := 1
export CARGO_TARGET_DIR := $(CURDIR)/target

CARGO := "$(TOOLS)/env/bin/cargo"
# By path, because `cargo clippy` may prefer rustup's copy, and with it another toolchain.
FMT := "$(TOOLS)/env/bin/cargo-fmt" fmt
CLIPPY := "$(TOOLS)/env/bin/cargo-clippy" clippy
BIOME := biome check --error-on-warnings --indent-style=space --line-width=120 host/cli/dashboard
# PROFILE=quick halves the time of a build, and makes a slower host.
PROFILE ?= release
# Whether the host is built as it is shipped, with PGO and LTO. That takes long, so by default only the packages and a
# real benchmark have it. `OPTIMIZE=` leaves it out of those, and `make test OPTIMIZE=yes` tests it.
SHIPPING := $(filter optimized dist image $(if $(filter --quick --help,$(BENCH)),,bench),$(MAKECMDGOALS))
OPTIMIZE := $(and $(SHIPPING),$(filter release,$(PROFILE)))
# Where the archive and the image go. The tests have their own, so that they never replace those that are to be shipped.
PACKAGES := dist
FOR_TESTS := OPTIMIZE=$(OPTIMIZE) PACKAGES=target/test-packages
# Always the whole workspace: another selection has other features, and would compile Wasmtime again.
NATIVE := --locked --profile $(PROFILE) --workspace $(CARGO_FLAGS)
WASM := --locked --profile plugin --target wasm32-unknown-unknown
MODULES := target/wasm32-unknown-unknown/plugin
GO_NATIVE := bench/go bench/go-operator bench/tally sdk/go examples/dns-registrar examples/site-operator host/cli/importer
GO_WASM := bench/go-plugins sdk/go examples/namespace-baseline tests/plugins/conformance/go
GO_MODULES := $(sort $(GO_NATIVE) $(GO_WASM)) sdk/controller-runtime tests/adapter tests/plugins/lagging-operator
ADAPTER := oarlock.dev/sdk/controllerruntime
MYPY := MYPYPATH=sdk/python:target/bindings mypy --strict --follow-imports=silent --cache-dir=target/mypy
SHIPPED := remotecluster clusterstatus chaosmonitor

# $(call plugins,CRATES,FOLDER) builds crates and wraps each into FOLDER/CRATE.wasm.
plugins = $(CARGO) build $(WASM) $(addprefix -p ,$(1)) && mkdir -p $(2) && \
	for name in $(1); do dist/oarlock componentize $(MODULES)/$$(echo $$name | tr - _).wasm -o $(2)/$$name.wasm || exit; done

# $(call install_host,BINARY). conda's linker names its own folder, which is gone wherever the binary is taken.
install_host = install -D $(1) dist/oarlock && patchelf --remove-rpath dist/oarlock

.NOTPARALLEL:
.PHONY: build optimized install dist image compat demo test test-unit test-sdks test-system test-kubernetes test-controller-runtime soak soak-rollouts bench bench-files lint fmt tools examples clean

build: tools
	$(CARGO) build $(NATIVE) --bins
	$(call install_host,target/$(PROFILE)/oarlock)
	$(call plugins,$(SHIPPED),dist/plugins)

optimized: build $(if $(OPTIMIZE),target/optimized/oarlock)
	$(if $(OPTIMIZE),$(call install_host,target/optimized/oarlock))

target/optimized/oarlock: target/$(PROFILE)/oarlock scripts/build-optimized.sh scripts/train.sh Cargo.toml | bench-files
	scripts/build-optimized.sh $@

examples: build $(addprefix target/plugins/,image-policy.wasm namespace-baseline.wasm dns-registrar.wasm site-operator.wasm)
	$(call plugins,copier placement secret-fanout,target/plugins)

# Builds a Go or Python plugin after a change to its source or to the host, which embeds the SDK.
# Cargo skips unchanged code by itself, but a snapshot takes its time at every build.
target/plugins/image-policy.wasm: examples/image-policy/plugin.py
target/plugins/namespace-baseline.wasm: $(wildcard examples/namespace-baseline/*.go)
target/plugins/dns-registrar.wasm: $(wildcard examples/dns-registrar/*.go)
target/plugins/conformance-go.wasm: $(wildcard tests/plugins/conformance/go/*.go tests/plugins/conformance/go/*/*.go)
target/plugins/conformance-python.wasm: $(wildcard tests/plugins/conformance/python/*.py)
SNAPSHOTS := $(patsubst %,target/plugins/%.wasm,image-policy namespace-baseline dns-registrar conformance-go conformance-python)
$(SNAPSHOTS): target/$(PROFILE)/oarlock
	dist/oarlock build $(dir $(filter %/plugin.py %/plugin.go,$^)) -o $@

# A copy of the example is imported, to run on the hub and on all members. Its own program is built beside that.
target/plugins/site-operator.wasm: $(shell find examples/site-operator -type f) target/$(PROFILE)/oarlock
	rm -rf target/site-operator && cp -r examples/site-operator target/site-operator
	go -C examples/site-operator build -ldflags=-s -o "$(CURDIR)/target/site-operator/manager" ./cmd
	dist/oarlock import target/site-operator --members ""
	sed -i 's/^hub: false/hub: true/' target/site-operator/cmd/oarlock/import.yaml
	dist/oarlock build target/site-operator/cmd/oarlock -o $@

target/$(PROFILE)/oarlock: build ;

PREFIX := /usr/local
install: build
	scripts/install.sh "$(DESTDIR)$(PREFIX)"

dist: optimized
	name=oarlock-$$(dist/oarlock --version | cut -d ' ' -f 2)-linux-$(ARCH) && rm -rf target/$$name && \
	scripts/install.sh target/$$name && mkdir -p $(PACKAGES) && \
	tar --owner=0 --group=0 -C target -czf $(PACKAGES)/$$name.tar.gz $$name

# It needs buildah and mmdebstrap. BASE=IMAGE starts from that image instead, and needs only buildah.
image: optimized
	mkdir -p $(PACKAGES) && scripts/build-image.sh $(PACKAGES)/oarlock-image.tar $(BASE)

# KEEP=1 leaves the fleet up afterwards, and prints its kubeconfigs.
demo: build
	mkdir -p target/plugins && for feature in second faulty; do $(CARGO) build $(WASM) -p greeter --features $$feature && \
		dist/oarlock componentize $(MODULES)/greeter.wasm -o target/plugins/greeter-$$feature.wasm || exit; done
	$(call plugins,greeter,target/plugins)
	$(CARGO) build $(NATIVE) --example oarlock-demo
	target/$(PROFILE)/examples/oarlock-demo $(if $(KEEP),--keep)

# TEST=WORD runs only the tests with that word in their name.
# OARLOCK_UPSTREAM_CRDS=FOLDER runs the plugins' tests on the real CRDs, as docs/development.md describes.
test: examples $(SNAPSHOTS) .tools/older/.installed $(if $(KUBERNETES),.tools/kubernetes-$(KUBERNETES)/.installed)
	$(MAKE) dist $(FOR_TESTS)
	$(call plugins,sample puppet conformance,target/plugins)
	$(if $(TEST),,$(MAKE) test-sdks)
	$(CARGO) test $(NATIVE) --no-fail-fast $(TEST)

# Every test that needs no API server and no built plugin. TEST=WORD picks among those in Rust.
test-unit: tools $(if $(TEST),,test-sdks)
	$(CARGO) test $(NATIVE) --no-fail-fast --lib --bins --examples --test layers $(TEST)
	$(CARGO) test $(NATIVE) --no-fail-fast --doc $(TEST)

test-sdks: tools
	go -C sdk/go test ./...
	go -C examples/dns-registrar test ./...
	go -C host/cli/importer test ./...
	go -C tests/adapter test $(ADAPTER)/...
	pytest -q -p no:cacheprovider sdk/python

# The tests that need system packages, which .ci/run lists.
test-system:
	$(MAKE) image $(FOR_TESTS)
	$(MAKE) test TEST="--test e2e -- --ignored --skip imported_operator::"

# The end-to-end tests on another version of Kubernetes. The default is the oldest that is supported.
VERSION := 1.29.4
test-kubernetes:
	$(MAKE) test KUBERNETES=$(VERSION) TEST="--test e2e -- $(TEST)"

# Imports and runs a small operator with each of these releases of controller-runtime. `make test` has the newest.
RELEASES := 0.15.0 0.16.3 0.17.2 0.18.7 0.19.4 0.20.4 0.21.0 0.22.4 0.23.3 0.24.1 0.25.3
test-controller-runtime: build
	for release in $(RELEASES); do \
		scripts/import-lagging-operator.sh $$release target/plugins/lagging-operator.wasm && \
		$(CARGO) test $(NATIVE) --test e2e -- --ignored imported_operator:: || exit; \
	done

# Runs the test plugins of an earlier commit on today's host, and builds its examples against today's SDKs.
# The default is the first release.
FROM := 01a143f
compat: build
	tests=$$(scripts/build-earlier-plugins.sh "$(FROM)" target/earlier) && \
	OARLOCK_TEST_PLUGINS=target/earlier $(CARGO) test $(NATIVE) --test e2e -- $$tests
	scripts/build-earlier-examples.sh "$(FROM)" target/earlier

# The tests include a short run. OARLOCK_SEED picks another sequence of faults.
STEPS := 300
soak:
	OARLOCK_SOAK_STEPS=$(STEPS) $(MAKE) test TEST="--test e2e soak -- --nocapture"

# Likewise for rollouts among faults, of which every second is of a bad version.
ROLLOUTS := 20
soak-rollouts:
	OARLOCK_SOAK_ROLLOUTS=$(ROLLOUTS) $(MAKE) test TEST="--test e2e rollouts_keep_their_promises"

# BENCH=--quick only shows that it works. BENCH=--help lists the other options.
bench: bench-files optimized $(if $(OPTIMIZE),target/optimized/peer.pgo)
	$(if $(OPTIMIZE),$(call build_peer,-pgo="$(CURDIR)/target/optimized/peer.pgo"))
	target/$(PROFILE)/examples/oarlock-bench $(BENCH)

# The Go peer is optimized with a profile of the same workloads as the host.
target/optimized/peer.pgo: $(shell find bench/go bench/tally -name '*.go' -o -name go.sum) scripts/train.sh | bench-files
	rm -rf target/peer-profiles && mkdir -p target/peer-profiles $(@D)
	CPU_PROFILES="$(CURDIR)/target/peer-profiles" scripts/train.sh go,trimmed-go,wide-go
	go tool pprof -proto -output $@ target/peer-profiles/*.pprof

build_peer = go -C bench/go build $(1) -ldflags=-s -o "$(CURDIR)/target/bench/controller-runtime" .

bench-files: build target/plugins/site-operator.wasm
	$(call plugins,workloads copier,target/plugins)
	for plugin in plain typed; do dist/oarlock build bench/go-plugins/$$plugin -o target/plugins || exit; done
	dist/oarlock build bench/go-plugins/rollup -o target/plugins/rollup-go.wasm
	dist/oarlock build bench/python-plugin -o target/plugins/rollup-python.wasm
	$(call build_peer)
	go -C bench/go-operator build -ldflags=-s -o "$(CURDIR)/target/bench/site-operator-multicluster" .
	$(CARGO) build $(NATIVE) --example oarlock-bench --example bench-kube-rs

lint: tools
	$(FMT) --all --check
	$(CLIPPY) $(NATIVE) --all-targets -- -D warnings
	$(CLIPPY) $(WASM) -p puppet -- -D warnings
	rustfmt --check --edition 2024 host/cli/templates/rust/src/lib.rs
	! gofmt -l $(GO_MODULES) host/cli/templates/go | grep .
	for module in $(GO_NATIVE); do go -C $$module vet ./... || exit; done
	go -C tests/adapter vet $(ADAPTER)/...
	GOOS=wasip1 GOARCH=wasm go -C tests/adapter vet -trimpath $(ADAPTER)/internal/environment
	@# With the flags of `oarlock build`, which then finds the dependencies compiled.
	for module in $(GO_WASM); do GOOS=wasip1 GOARCH=wasm go -C $$module vet -trimpath -tags=timetzdata,oarlock_snapshot,oarlock_cryptorand,oarlock_apimachineryrand ./... || exit; done
	ruff format --no-cache --check . && ruff check --no-cache .
	rm -rf target/bindings && componentize-py -q -d wit -w admitting-plugin bindings target/bindings
	$(MYPY) sdk/python/oarlock examples/image-policy/plugin.py && $(MYPY) host/cli/templates/python/plugin.py
	$(MYPY) bench/python-plugin/plugin.py
	$(BIOME)

fmt: tools
	$(FMT) --all
	gofmt -w $(GO_MODULES) host/cli/templates/go
	ruff check --no-cache --select I --fix . && ruff format --no-cache .
	$(BIOME) --write

tools: .tools/env/.installed

.tools/env/.installed: environment.yml
.tools/older/.installed: tests/older-tools.yml
.tools/env/.installed .tools/older/.installed:
	scripts/create-env.sh $^ "$(CURDIR)/$(@D)"
	touch $@

.tools/kubernetes-%/.installed:
	mkdir -p .tools
	echo '{channels: [conda-forge, nodefaults], dependencies: [kubernetes-server=$*]}' >.tools/kubernetes-$*.yml
	scripts/create-env.sh .tools/kubernetes-$*.yml "$(CURDIR)/$(@D)"
	touch $@

clean:
	rm -rf dist target
