// Package members gives multicluster-runtime a cluster for each kubeconfig Secret on the hub.
package members

import (
	"context"
	"fmt"
	"net"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/multicluster-runtime/pkg/clusters"
	"sigs.k8s.io/multicluster-runtime/pkg/multicluster"

	"oarlock.dev/bench/tuning"
)

// Provider connects to the members whose Secrets exist when it starts.
type Provider struct {
	clusters.Clusters[cluster.Cluster]
	// Hub reads the Secrets. It is set once the manager exists, because making that takes the provider.
	Hub client.Reader
	// OnEngaged, unless it is nil, is called when a member's cache has synced and the controllers know the member.
	OnEngaged func(multicluster.ClusterName)

	configure func(multicluster.ClusterName, *cluster.Options)
	cached    []client.Object
}

// New returns a provider whose clusters get their options from configure. Cached has an object of each kind that the
// controllers watch or read on a member.
func New(configure func(multicluster.ClusterName, *cluster.Options), cached ...client.Object) *Provider {
	return &Provider{Clusters: clusters.New[cluster.Cluster](), configure: configure, cached: cached}
}

// Start connects to all members at once. The stock providers take one after the other.
func (p *Provider) Start(ctx context.Context, aware multicluster.Aware) error {
	var secrets corev1.SecretList
	if err := p.Hub.List(ctx, &secrets, client.InNamespace("oarlock-system")); err != nil {
		return err
	}
	var connecting errgroup.Group
	for _, secret := range secrets.Items {
		connecting.Go(func() error {
			if err := p.connect(ctx, aware, multicluster.ClusterName(secret.Name), secret.Data["kubeconfig"]); err != nil {
				return fmt.Errorf("connecting to %s: %w", secret.Name, err)
			}
			return nil
		})
	}
	return connecting.Wait()
}

func (p *Provider) connect(ctx context.Context, aware multicluster.Aware, name multicluster.ClusterName, kubeconfig []byte) error {
	config, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	if err != nil {
		return err
	}
	// A dialer of its own keeps client-go from sharing one connection between members of one server.
	config.Dial = (&net.Dialer{}).DialContext
	member, err := cluster.New(tuning.Unthrottled(config), func(options *cluster.Options) { p.configure(name, options) })
	if err != nil {
		return err
	}
	// Registered before Add, the informers sync here, beside the other members'. Otherwise the controller's
	// Engage waits for them while it holds a lock, and the members connect one after the other.
	for _, object := range p.cached {
		if _, err := member.GetCache().GetInformer(ctx, object); err != nil {
			return err
		}
	}
	if err := p.Add(ctx, name, member, aware); err != nil {
		return err
	}
	if p.OnEngaged != nil {
		p.OnEngaged(name)
	}
	return nil
}
