package tally

// Owner names a GitRepo or a HelmOp.
type Owner struct{ Namespace, Name string }

// Owners says of each owner whether all its deployments are ready.
type Owners map[Owner]bool

func (o *Owners) add(owner Owner, isReady bool) {
	if owner.Namespace == "" || owner.Name == "" {
		return
	}
	if *o == nil {
		*o = Owners{}
	}
	if wasReady, isKnown := (*o)[owner]; !isKnown || wasReady && !isReady {
		(*o)[owner] = isReady
	}
}

// Count returns how many of the owners exist, and how many of those are ready.
func (o Owners) Count(exists func(Owner) (bool, error)) (existing, ready int, err error) {
	for owner, isReady := range o {
		switch isFound, err := exists(owner); {
		case err != nil:
			return 0, 0, err
		case isFound && isReady:
			existing, ready = existing+1, ready+1
		case isFound:
			existing++
		}
	}
	return existing, ready, nil
}
