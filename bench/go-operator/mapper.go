package main

import (
	"net/http"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"

	sitesv1 "example.com/site-operator/api/v1"
)

var usedGroups = []string{"", "apps", "monitoring.coreos.com", sitesv1.GroupVersion.Group}

// discoverOnce maps the kinds of the operator's API groups, as a member has them when it connects.
//
// Each reconcile of a Site asks whether PodMonitors exist. Where they do not, the default mapper would ask the server
// and rebuild itself every time. It would also keep every other group.
func discoverOnce(config *rest.Config, httpClient *http.Client) (meta.RESTMapper, error) {
	server, err := discovery.NewDiscoveryClientForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	groups, err := restmapper.GetAPIGroupResources(server)
	if err != nil {
		return nil, err
	}
	isUnused := func(group *restmapper.APIGroupResources) bool { return !slices.Contains(usedGroups, group.Group.Name) }
	return restmapper.NewDiscoveryRESTMapper(slices.DeleteFunc(groups, isUnused)), nil
}
