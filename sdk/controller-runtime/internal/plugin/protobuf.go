package plugin

// refuseProtobuf runs in place of the protobuf decoders of Kubernetes' types. `oarlock build` finds it by its name.
//
// It panics and returns no error, because code that ignored the error would go on with an empty object.
func refuseProtobuf() {
	panic("the build has left out the protobuf decoders of Kubernetes' types: set `decodesProtobuf: true` in import.yaml")
}

// keptByLinker is for functions that no Go code calls.
var keptByLinker func()

func init() { keptByLinker = refuseProtobuf }
