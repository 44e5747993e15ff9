package rollback

import (
	"sync"
	"time"
)

const (
	// perNode keeps a node whose disk hangs from holding every worker.
	perNode = 4
	// slowAfter is when a claim is told that its rollback takes long, and patience when one that has moved on stops waiting.
	slowAfter = 15 * time.Second
	patience  = 2 * time.Minute
)

// progress knows how long each rollback has taken, and how many are at work on each node. Its zero value is ready.
type progress struct {
	mu      sync.Mutex
	begun   map[string]time.Time
	told    map[string]bool
	failed  map[string]int
	working map[string]int
}

// age starts the PV's clock if it is not running. news is true the first time that the rollback counts as slow.
func (p *progress) age(pv string) (age time.Duration, news bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.begun == nil {
		p.begun, p.told, p.failed = map[string]time.Time{}, map[string]bool{}, map[string]int{}
	}
	if _, running := p.begun[pv]; !running {
		p.begun[pv] = time.Now()
	}
	if age = time.Since(p.begun[pv]); age >= slowAfter && !p.told[pv] {
		p.told[pv], news = true, true
	}
	return age, news
}

// fail records a failed try, which follows a call of age, and returns how many there have been.
func (p *progress) fail(pv string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failed[pv]++
	return p.failed[pv]
}

func (p *progress) reset(pv string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.begun, pv)
	delete(p.told, pv)
	delete(p.failed, pv)
}

// enter returns nil if the node has its share of the workers already.
func (p *progress) enter(node string) (leave func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.working[node] >= perNode {
		return nil
	}
	if p.working == nil {
		p.working = map[string]int{}
	}
	p.working[node]++
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.working[node]--; p.working[node] == 0 {
			delete(p.working, node)
		}
	}
}
