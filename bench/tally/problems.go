package tally

import (
	"slices"
	"strings"
)

// problems are the resources of a deployment that are modified or not ready.
type problems struct {
	ModifiedStatus []modifiedResource `json:"modifiedStatus,omitempty"`
	NonReadyStatus []nonReadyResource `json:"nonReadyStatus,omitempty"`
}

func (p problems) clone() problems {
	p.ModifiedStatus, p.NonReadyStatus = slices.Clone(p.ModifiedStatus), slices.Clone(p.NonReadyStatus)
	for i := range p.NonReadyStatus {
		p.NonReadyStatus[i].Summary.Message = slices.Clone(p.NonReadyStatus[i].Summary.Message)
	}
	return p
}

// Resource names an object that a deployment has made.
type Resource struct {
	APIVersion string `json:"apiVersion,omitempty"`
	Kind       string `json:"kind,omitempty"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name,omitempty"`
	CreatedAt  string `json:"createdAt,omitempty"`
}

func (r Resource) identify() string {
	kind, name := strings.ToLower(r.Kind), r.Name
	if group, _, _ := strings.Cut(r.APIVersion, "/"); group != "" {
		kind += "." + group
	}
	if r.Namespace != "" {
		name = r.Namespace + "/" + name
	}
	return kind + " " + name
}

type modifiedResource struct {
	Resource
	Missing bool   `json:"missing,omitempty"`
	Exist   bool   `json:"exist,omitempty"`
	Delete  bool   `json:"delete,omitempty"`
	Patch   string `json:"patch,omitempty"`
}

func (r modifiedResource) describe() string {
	switch {
	case r.Missing && r.Exist:
		return "is not owned by us"
	case r.Missing:
		return "missing"
	case r.Delete:
		return "extra"
	}
	return "modified " + r.Patch
}

type nonReadyResource struct {
	Resource
	Summary struct {
		State         string   `json:"state,omitempty"`
		Error         bool     `json:"error,omitempty"`
		Transitioning bool     `json:"transitioning,omitempty"`
		Message       []string `json:"message,omitempty"`
	} `json:"summary"`
}

func (r nonReadyResource) describe() string {
	var flags []string
	if r.Summary.Transitioning {
		flags = append(flags, "progressing")
	}
	if r.Summary.Error {
		flags = append(flags, "error")
	}
	if flags == nil {
		return r.Summary.State
	}
	return strings.TrimSpace("[" + strings.Join(flags, ",") + "] " + strings.Join(r.Summary.Message, ", "))
}
