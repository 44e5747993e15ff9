package standby

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube"
)

const (
	// assignEvery is how often a node's helper is told its duties, and so how old its report may be.
	assignEvery = 2 * time.Second
	// A node that does not answer holds a worker for seconds.
	assignWorkers = 16
	kubeletPort   = 10250
)

// Syncs tells the nodes' helpers their duties, and keeps what they report. None of that is written to the API server.
type Syncs struct {
	loop.Env
	syncers   task.Syncers
	namespace string
	pods      kube.Pods
	queue     loop.Queue
	// podsListed is closed once the pods are known, or the controller stops.
	podsListed chan struct{}

	mu    sync.Mutex
	nodes map[string]*nodeState
	// lastSyncs holds, by group, the name of the last sync that a move has asked for.
	lastSyncs map[string]string
}

// nodeState is what one node's helper has last said.
type nodeState struct {
	// assigning keeps a list of duties from overtaking a later one.
	assigning sync.Mutex

	// These need the lock of Syncs. err is why there has been no later report.
	report wire.DutyReport
	at     time.Time
	err    error
}

// NewSyncs returns syncs that begin with Run. namespace is that of the helpers.
func NewSyncs(env loop.Env, syncers task.Syncers, namespace string) *Syncs {
	return &Syncs{
		Env: env, syncers: syncers, namespace: namespace, pods: kube.NewPods(env.Client, env.Log), queue: loop.NewQueue(env.Log),
		podsListed: make(chan struct{}), nodes: map[string]*nodeState{}, lastSyncs: map[string]string{},
	}
}

// Run works until ctx ends.
func (s *Syncs) Run(ctx context.Context) {
	if missing, _ := kube.Missing(ctx, s.Client, kube.StandbyPermissions(s.namespace)); len(missing) > 0 {
		s.Log.Error("Standbys need the permission to " + strings.Join(missing, "; ") + ". The chart value standby, or deploy/standby, grants that")
	}
	// The helpers go on with what an earlier controller has told them meanwhile. The only error is the end of ctx.
	_ = kube.Start(ctx, s.pods.Informer)
	close(s.podsListed)
	s.Cache.Volumes.OnChange(func(change kube.Change[*corev1.PersistentVolume]) {
		s.wakeNodesOf(change.Old)
		s.wakeNodesOf(change.Object)
		if source, ok := volume.MoveSource(change.Object); ok {
			pv, _ := s.Cache.Volumes.Get(source.PV)
			s.wakeNodesOf(pv)
		}
	})
	s.pods.OnChange(func(change kube.Change[*corev1.Pod]) {
		if change.Old == nil || change.Old.Spec.NodeName != change.Object.Spec.NodeName {
			for _, claim := range kube.ClaimsOf(change.Object) {
				pv, _ := s.Cache.VolumeOfClaim(claim)
				s.wakeNodesOf(pv)
			}
		}
	})
	s.Cache.Nodes.OnChange(func(change kube.Change[*corev1.Node]) {
		if change.Old == nil && s.Cache.TakesPartInSyncs(change.Object.Name) {
			s.queue.Add(change.Object.Name)
		}
	})
	s.queue.Run(ctx, assignWorkers, s.visit)
}

// wakeNodesOf takes nil.
func (s *Syncs) wakeNodesOf(pv *corev1.PersistentVolume) {
	if pv == nil {
		return
	}
	if standby, ok := volume.StandbyOf(pv); ok {
		s.queue.Add(standby.Copy.Node.Name)
		if node, err := s.Cache.Nodes.Locate(volume.FromPV(pv).Node); err == nil {
			s.queue.Add(node.Name)
		}
	}
}

// visit goes on for as long as the node has a part in syncs, or has not heard that it has none.
func (s *Syncs) visit(ctx context.Context, node string) error {
	err := s.assign(ctx, node)
	_, exists := s.Cache.Nodes.Get(node)
	toldOrGone := err == nil || s.syncers.Peer(node) == wire.Peer{}
	if exists && (s.Cache.TakesPartInSyncs(node) || len(s.Cache.Volumes.Moves()) > 0 || !toldOrGone) {
		s.queue.AddAfter(node, assignEvery)
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.nodes, node)
	return nil
}

func (s *Syncs) stateOf(node string) *nodeState {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.nodes[node] == nil {
		s.nodes[node] = &nodeState{}
	}
	return s.nodes[node]
}

func (s *Syncs) assign(ctx context.Context, node string) error {
	state := s.stateOf(node)
	state.assigning.Lock()
	defer state.assigning.Unlock()
	groups := groupsOf(s.Env, s.Cache.WithStandby())
	// An age counts from before the question, so that a slow answer makes no standby look newer.
	asked := time.Now()
	report, err := s.syncers.Assign(ctx, node, s.dutiesOf(node, groups))
	s.mu.Lock()
	defer s.mu.Unlock()
	if state.err = err; err == nil {
		state.report, state.at = report, asked
	}
	if len(s.Cache.Volumes.Moves()) == 0 {
		clear(s.lastSyncs)
	}
	return err
}

func (s *Syncs) lastSyncOf(group string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lastSyncs[group]
}

// status is how one group stands.
type status struct {
	source wire.SourceStatus
	// asOf is the standby's instant, or zero if it is not known to be whole.
	asOf time.Time
	// standbyAnswers says that its helper has just told that.
	standbyAnswers bool
	// standbyRefusal is set if the standby's directory is not the standby.
	standbyRefusal wire.RefusalKind
	// problem is why the syncs fail, or nil.
	problem error
}

func (s *Syncs) statusOf(g group) status {
	sourceState, standbyState := s.stateOf(g.source), s.stateOf(g.standby)
	s.mu.Lock()
	defer s.mu.Unlock()
	source := sourceState.report.Sources[g.name]
	standby, reported := standbyState.report.Standbys[g.name]
	now := status{standbyAnswers: reported && standbyState.err == nil, standbyRefusal: standby.Problem.Refusal}
	if sourceState.err == nil {
		now.source = source
	}
	if standby.Whole {
		now.asOf = standbyState.at.Add(-standby.Age)
	}
	now.problem = cmp.Or(
		s.nodeProblem(g.source, sourceState.err), s.nodeProblem(g.standby, standbyState.err),
		causeOn(g.source, source.Problem), causeOn(g.standby, standby.Problem), problemOn(g.standby, standby.Problem), problemOn(g.source, source.Problem),
	)
	return now
}

func (s *Syncs) nodeProblem(node string, unheard error) error {
	switch {
	case unheard == nil:
		return nil
	case !s.Cache.Nodes.IsReady(node):
		return fmt.Errorf("node %s is not Ready", node)
	}
	return fmt.Errorf("on %s, %w", node, unheard)
}

// causeOn leaves out a broken connection, of which the other node may know the cause.
func causeOn(node string, problem wire.SyncProblem) error {
	if problem.Link {
		return nil
	}
	return problemOn(node, problem)
}

func problemOn(node string, problem wire.SyncProblem) error {
	if problem.Message == "" {
		return nil
	}
	return fmt.Errorf("on %s, %s", node, problem.Message)
}

var errNotSynced = errors.New("the volume has no standby that is being synced")

// Ask implements mover.Standbys.
func (s *Syncs) Ask(ctx context.Context, pv, lastSync string) (wire.SourceStatus, error) {
	g, ok := groupWith(s.Env, pv)
	if !ok || !s.isSynced(g) || !s.pods.Informer.HasSynced() {
		return wire.SourceStatus{}, errNotSynced
	}
	s.mu.Lock()
	s.lastSyncs[g.name] = lastSync
	s.mu.Unlock()
	_ = s.assign(ctx, g.source) // The status has its error.
	now := s.statusOf(g)
	return now.source, now.problem
}

// SourceAnswers implements mover.Standbys. The standby's helper tries the source's helper, and the kubelet's port at each address of its node.
func (s *Syncs) SourceAnswers(ctx context.Context, pv string) (bool, error) {
	g, ok := groupWith(s.Env, pv)
	if !ok {
		return false, errNotSynced
	}
	node, err := s.Client.CoreV1().Nodes().Get(ctx, g.source, metav1.GetOptions{})
	if err != nil {
		return false, err
	}
	var addresses []string
	if helper := s.syncers.Peer(g.source); helper.Address != "" {
		addresses = append(addresses, helper.Address)
	}
	port := strconv.Itoa(int(cmp.Or(node.Status.DaemonEndpoints.KubeletEndpoint.Port, kubeletPort)))
	for _, address := range node.Status.Addresses {
		// Behind an external address there may be a router that answers for a node that is off.
		if address.Type == corev1.NodeInternalIP {
			addresses = append(addresses, net.JoinHostPort(address.Address, port))
		}
	}
	return s.syncers.Reaches(ctx, g.standby, addresses)
}
