package host

// The WIT's imports in the component model's canonical ABI, where a list of bytes is passed as a string is.
// Time and randomness come through WASI, so that the time and crypto/rand packages work.

//go:wasmimport oarlock:plugin/objects@1.0.0 get
//go:noescape
func objectsGet(cluster, apiVersion, resource, namespace, name, options string, out *words)

//go:wasmimport oarlock:plugin/objects@1.0.0 list
//go:noescape
func objectsList(cluster, apiVersion, resource, namespace, options string, out *words)

//go:wasmimport oarlock:plugin/objects@1.0.0 [method]listing.next-page
//go:noescape
func nextPage(listing uint32, out *words)

//go:wasmimport oarlock:plugin/objects@1.0.0 [resource-drop]listing
//go:noescape
func dropListing(listing uint32)

//go:wasmimport oarlock:plugin/objects@1.0.0 create
//go:noescape
func objectsCreate(cluster, apiVersion, resource, namespace, body, options string, out *words)

//go:wasmimport oarlock:plugin/objects@1.0.0 update
//go:noescape
func objectsUpdate(cluster, apiVersion, resource, namespace, name, body, options string, out *words)

//go:wasmimport oarlock:plugin/objects@1.0.0 patch
//go:noescape
func objectsPatch(cluster, apiVersion, resource, namespace, name, body, options string, out *words)

//go:wasmimport oarlock:plugin/objects@1.0.0 apply
//go:noescape
func objectsApply(cluster, apiVersion, resource, namespace, name, body, options string, out *words)

//go:wasmimport oarlock:plugin/objects@1.0.0 delete
//go:noescape
func objectsDelete(cluster, apiVersion, resource, namespace, name, options string, out *words)

//go:wasmimport oarlock:plugin/events@1.0.0 emit
//go:noescape
func eventsEmit(cluster, apiVersion, resource, namespace, name, event string, out *words)

//go:wasmimport oarlock:plugin/clusters@1.0.0 list
//go:noescape
func clustersList(options string, out *words)

//go:wasmimport oarlock:plugin/clusters@1.0.0 get
//go:noescape
func clustersGet(name string, out *words)

//go:wasmimport oarlock:plugin/clusters@1.0.0 register
//go:noescape
func clustersRegister(name, registration string, out *words)

//go:wasmimport oarlock:plugin/clusters@1.0.0 unregister
//go:noescape
func clustersUnregister(name string, out *words)

//go:wasmimport oarlock:plugin/helm@1.0.0 inspect
//go:noescape
func helmInspect(cluster, namespace, name, argument string, out *words)

//go:wasmimport oarlock:plugin/helm@1.0.0 install
//go:noescape
func helmInstall(cluster, namespace, name, argument string, out *words)

//go:wasmimport oarlock:plugin/helm@1.0.0 uninstall
//go:noescape
func helmUninstall(cluster, namespace, name, argument string, out *words)

//go:wasmimport oarlock:plugin/runtime@1.0.0 log
//go:noescape
func runtimeLog(level uint32, message, fields string)

//go:wasmimport oarlock:plugin/runtime@1.0.0 settings
//go:noescape
func runtimeSettings(out *words)

//go:wasmimport oarlock:plugin/runtime@1.0.0 report-panic
//go:noescape
func reportPanic(message string)

type wasm struct{}

func (wasm) Get(at Collection, name string, options []byte) ([]byte, error) {
	return call(func(out *words) {
		objectsGet(at.Cluster, at.APIVersion, at.Resource, at.Namespace, name, text(options), out)
	}).optional()
}

func (wasm) List(at Collection, options []byte, yield func([]byte) bool) error {
	opened := call(func(out *words) {
		objectsList(at.Cluster, at.APIVersion, at.Resource, at.Namespace, text(options), out)
	})
	if err := opened.err(); err != nil {
		return err
	}
	listing := opened.words[1]
	defer dropListing(listing)
	for {
		page := call(func(out *words) { nextPage(listing, out) })
		if !page.isSet(0) || !yield(page.at(1)) {
			return nil
		}
	}
}

func (wasm) Write(verb string, at Collection, name string, body, options []byte) ([]byte, error) {
	return call(func(out *words) {
		switch verb {
		case "create":
			objectsCreate(at.Cluster, at.APIVersion, at.Resource, at.Namespace, text(body), text(options), out)
		case "update":
			objectsUpdate(at.Cluster, at.APIVersion, at.Resource, at.Namespace, name, text(body), text(options), out)
		case "patch":
			objectsPatch(at.Cluster, at.APIVersion, at.Resource, at.Namespace, name, text(body), text(options), out)
		case "apply":
			objectsApply(at.Cluster, at.APIVersion, at.Resource, at.Namespace, name, text(body), text(options), out)
		}
	}).bytes()
}

func (wasm) Delete(at Collection, name string, options []byte) error {
	return call(func(out *words) {
		objectsDelete(at.Cluster, at.APIVersion, at.Resource, at.Namespace, name, text(options), out)
	}).err()
}

func (wasm) Emit(at Collection, name string, event []byte) error {
	return call(func(out *words) {
		eventsEmit(at.Cluster, at.APIVersion, at.Resource, at.Namespace, name, text(event), out)
	}).err()
}

func (wasm) Members(options []byte) ([]byte, error) {
	return call(func(out *words) { clustersList(text(options), out) }).bytes()
}

func (wasm) Member(name string) ([]byte, error) {
	return call(func(out *words) { clustersGet(name, out) }).optional()
}

func (wasm) Register(name string, registration []byte) error {
	return call(func(out *words) { clustersRegister(name, text(registration), out) }).err()
}

func (wasm) Unregister(name string) error {
	return call(func(out *words) { clustersUnregister(name, out) }).err()
}

func (wasm) Helm(action string, release Release, argument []byte) ([]byte, error) {
	return call(func(out *words) {
		switch action {
		case "inspect":
			helmInspect(release.Cluster, release.Namespace, release.Name, text(argument), out)
		case "install":
			helmInstall(release.Cluster, release.Namespace, release.Name, text(argument), out)
		case "uninstall":
			helmUninstall(release.Cluster, release.Namespace, release.Name, text(argument), out)
		}
	}).optional()
}

func (wasm) Settings() ([]byte, error) {
	return call(func(out *words) { runtimeSettings(out) }).bytes()
}

func (wasm) Log(level uint8, message string, fields []byte) {
	runtimeLog(uint32(level), valid(message), text(fields))
}
