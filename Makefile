NAME    := local-path-provisioner
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
IMAGE   ?= $(NAME):dev
CLASS   ?= local-path
MODES   ?= pod resident
FILESYSTEMS ?= ext4 xfs btrfs
export COPIES
LDFLAGS  = -s -w -X main.version=$(VERSION)

CLUSTER := test/cluster/cluster
TOOLS   := test/cluster/tools
TAGS    := e2e,upgrade,soak,scale,quotavm,release,movebench,instant,failover,cgroupv2
# A few tests that cross every part once.
SMOKE   := ^(TestPackagedChartInstallsTestsUpgradesAndUninstalls|TestAdminRestoresADeletedVolumeFromItsArchive|TestSurveyReportsUsageAndWarns|TestCapacityRaceIsRescheduledToTheRightNode)$$$$
# The tests of 'make test'.
FEATURES = ^($(shell grep ^Test test/e2e/features.txt | paste -sd'|'))$$$$
# The tests of provisioning, deletion, scripts and crashes, which run in both helper modes.
BOTH_MODES = ^($(shell cd test/e2e && sed -n 's/^func \(Test[A-Za-z0-9]*\).*/\1/p' provision_test.go deletion_test.go scripts_test.go crash_test.go missing_disk_test.go | paste -sd'|'))$$$$
# The soak's other faults take minutes each, and aim at moves, which run in pods in either mode.
QUICK_FAULTS := helpers,leader,config,power,apiserver,lease,frozen-leader,frozen-node,pause
SCRIPTS  = $(shell git grep --untracked -lE '^(.!.*[/ ](ba)?sh|. shellcheck shell=.*)$$' -- ':!*.md' ':!*.go' ':!*.yaml' ':!*.tpl')
# Tests on the cluster depend on more than Go's cache can see.
ON_CLUSTER = $(CLUSTER) with go test -count=1 -timeout 120m

# An image is built with these two. Every other build has them too, so that all share what Go has compiled.
export CGO_ENABLED := 0
export GOFLAGS := $(sort $(shell go env GOFLAGS) -trimpath)

.PHONY: help build bin/release image release push generate demo test test-all test-unit test-quota test-instant test-arm test-smoke test-matrix test-release test-e2e test-resident test-capacity test-failover test-cgroup-v2 test-upgrade soak lint bench bench-failover bench-move bench-instant scale cluster-up cluster-down
# Several targets start the same cluster.
.NOTPARALLEL:

help: ## List the targets
	@awk -F':.*## ' '/^[a-z0-9-]+:.*## / {printf "%-14s %s\n", $$1, $$2}' Makefile

build: ## Build bin/local-path-provisioner
	go build -ldflags '$(LDFLAGS)' -o bin/$(NAME) .

# It runs here, whichever platform GOOS and GOARCH name.
bin/release:
	GOOS= GOARCH= go build -C release -o ../$@ .

image: bin/release ## Write the image IMAGE for GOARCH to dist/image.tar, without Docker
	arch=$$(go env GOARCH); [ "$$arch" != "$$(go env GOHOSTARCH)" ] || BUSYBOX=$${BUSYBOX:-$$($(TOOLS) busybox)/busybox}; \
	bin/release image -arch "$$arch" -busybox "$$BUSYBOX" -version '$(VERSION)' -tag '$(IMAGE)'

release: bin/release ## Write the release VERSION, whose image is to go to REGISTRY, to dist/VERSION
	bin/release build -version '$(VERSION)' -registry '$(REGISTRY)' -charts '$(CHARTS)' -url '$(URL)'

push: bin/release ## Send that release's image and chart to REGISTRY
	bin=$$($(TOOLS) helm) && PATH="$$bin:$$PATH" bin/release push -version '$(VERSION)' -registry '$(REGISTRY)'

generate: ## Bring the generated files in deploy/ up to date
	bin=$$($(TOOLS) helm) && PATH="$$bin:$$PATH" deploy/generate

demo: image ## Show a node dying and its data coming back, and more, on the test cluster; KEEP=1 leaves that running
	go build -ldflags '$(LDFLAGS)' -o dist/demo/kubectl-local_path .
	@$(if $(KEEP),$(CLUSTER) status >/dev/null 2>&1 || $(CLUSTER) up)
	@$(CLUSTER) with $(CLUSTER) run test/demo/demo
	@$(if $(KEEP),echo "The cluster is still up. Reach it with '$(CLUSTER) run kubectl get pods -A'; stop it with 'make cluster-down'.")

test: ## Run the unit tests, and one pass over each feature on the cluster
	$(MAKE) test-unit & unit=$$!; \
	$(MAKE) test-e2e RUN='$(FEATURES)'; status=$$?; \
	wait $$unit && exit $$status

# The guest and the copies need no cluster, so they run beside the first tests there, which take turns and mostly wait.
test-all: ## Run the tests that 'test' leaves out, in both helper modes
	$(MAKE) --keep-going test-quota test-instant & beside=$$!; \
	$(CLUSTER) with $(MAKE) --keep-going test-e2e test-upgrade soak test-resident SKIP='$(FEATURES)'; status=$$?; \
	wait $$beside && exit $$status
	$(MAKE) --keep-going test-failover test-smoke

# The race detector needs a C compiler, so it is left out where there is none.
test-unit: RACE ?= $(shell command -v "$$(go env CC)" >/dev/null && echo -race)
test-unit: ## Run the unit tests; needs only Go
	$(if $(RACE),CGO_ENABLED=1) go test -timeout 90m $(RACE) $$(go list ./... | grep -v /test/quotavm)
	go test -C release ./...

test-quota: ## Test XFS and ext4 size limits in an emulated guest
	go test -count=1 -v -tags quotavm ./test/quotavm -run LimitsInAGuest

test-instant: ## Copy busy databases COPIES (4) times on each of FILESYSTEMS, and recover each copy; needs root or sudo
	bin=$$($(TOOLS) instant) && for filesystem in $(FILESYSTEMS); do \
		PATH="$$bin:$$PATH" go test -count=1 -timeout 120m -exec "$(CURDIR)/test/instant/on $$filesystem 4G" -tags instant \
			./internal/node/changes ./internal/node/instant ./internal/node/snapshots ./internal/node/standby ./test/instant -run '$(RUN)' $(TESTFLAGS) || status=1; done; exit $${status:-0}

test-arm: ## Run the node's tests, limits included, in emulated arm64 and 32-bit arm guests
	go test -count=1 -v -timeout 120m -tags quotavm ./test/quotavm -run 'OnArm/$(RUN)'

test-e2e: ## Run the end-to-end tests, or those that match RUN and not SKIP
	$(ON_CLUSTER) -tags e2e ./test/e2e -run '$(RUN)' -skip '$(SKIP)' $(TESTFLAGS)

test-resident: ## Run the tests of provisioning, deletion, scripts and crashes, and the soak, with resident helpers
	E2E_HELPER_MODE=resident $(CLUSTER) with $(MAKE) test-e2e $(if $(filter -short,$(TESTFLAGS)),,soak) RUN='$(BOTH_MODES)' SKIP= ONLY=$(QUICK_FAULTS)

test-capacity test-failover: export CLUSTER_NAME := local-path-three
test-capacity test-failover: export CLUSTER_NODES := node1 node2 node3
test-capacity: ## Run the tests of capacity scheduling on a cluster of three nodes
	$(MAKE) test-e2e RUN='^TestCapacity'

test-failover: ## Fail databases over after CUTS power cuts and PARTITIONS partitions, chosen by SEED, on a cluster of three nodes
	$(ON_CLUSTER) -tags failover ./test/failover -v -run '$(RUN)' $(TESTFLAGS) $(if $(CUTS),-cuts $(CUTS)) $(if $(PARTITIONS),-partitions $(PARTITIONS)) $(if $(SEED),-seed $(SEED))

# An emulated kubelet can be late with its heartbeat.
test-cgroup-v2: export CLUSTER_NODE_GRACE := 40s
test-cgroup-v2: export CLUSTER_NAME := local-path-guest
test-cgroup-v2: export CLUSTER_GUESTS := node2
test-cgroup-v2: ## Pause, move and fail over on an emulated node that has cgroup v2 and systemd
	$(ON_CLUSTER) -tags cgroupv2 ./test/cgroupv2 -v -run '$(RUN)' $(TESTFLAGS)

test-smoke: ## Run a few end-to-end tests on the oldest supported Kubernetes
	KUBERNETES=$(firstword $(shell $(TOOLS) releases)) $(MAKE) test-e2e RUN='$(SMOKE)'

test-matrix: ## Run the end-to-end tests on each tested release of Kubernetes
	status=0; for release in $$($(TOOLS) releases); do KUBERNETES=$$release $(MAKE) test-e2e TESTFLAGS=-v || status=1; done; exit $$status

test-release: ## Build a release twice, push it to a registry on loopback, and install from there
	$(MAKE) release VERSION=v0.0.0-test REGISTRY=localhost:5000/team
	$(ON_CLUSTER) -tags release ./test/release -v

# Without -v, go test would not show that the test was skipped, or why.
test-upgrade: ## Upgrade from each released commit, with volumes and work in flight; needs git history
	$(ON_CLUSTER) -tags upgrade ./test/upgrade -v -run '$(RUN)' $(TESTFLAGS)

soak: ## Churn VOLUMES volumes, of the kinds whose names hold LIVES, under FAULTS faults, of all kinds or ONLY some, chosen by SEED, then check the disks
	$(ON_CLUSTER) -tags soak ./test/soak -v $(if $(VOLUMES),-volumes $(VOLUMES)) $(if $(FAULTS),-faults $(FAULTS)) $(if $(SEED),-seed $(SEED)) $(if $(ONLY),-only $(ONLY)) $(if $(LIVES),-lives '$(LIVES)')

bench bench-move bench-failover scale: export CLUSTER_UNTUNED := 1

# Only a KUBECONFIG on make's command line counts, so that an exported one never puts this load on a real cluster.
ifeq ($(origin KUBECONFIG),command line)
bench: ## Time provisioning in each of MODES against its floor; KUBECONFIG=FILE CLASS=NAME measures a cluster of yours
	go run ./test/bench -class $(CLASS) $(BENCHFLAGS)
else
bench: image
	go build -o dist/bench ./test/bench
	$(CLUSTER) with $(CLUSTER) run sh -c 'for mode in $(MODES); do \
		test/demo/install $$mode && dist/bench -class $(CLASS) -cluster $(CLUSTER) $(BENCHFLAGS) || status=1; done; exit $${status:-0}'
	$(if $(BENCHFLAGS),,go test -run '^$$' -bench . -benchtime 3x ./internal/node/volumedir && $(MAKE) --keep-going bench-move bench-failover bench-instant)
endif

bench-move: ## Time the copy between nodes against rsync, a move's downtime, snapshots and rollbacks; 'bench' runs this too
	tools=$$($(TOOLS) debian rsync socat) && $(ON_CLUSTER) -tags movebench ./test/movebench -v -run '$(RUN)' -tools "$$tools/.bin"

bench-failover: ## Measure a standby's age and cost under pgbench, a failover, a drain and an idle helper; 'bench' runs this too
	$(ON_CLUSTER) -tags failover ./test/failoverbench -v -run '$(RUN)' $(TESTFLAGS)

bench-instant: ## Time pauses, and passes over unchanged files, on each of FILESYSTEMS; 'bench' runs this too
	bin=$$($(TOOLS) instant) && for filesystem in $(FILESYSTEMS); do \
		PATH="$$bin:$$PATH" go test -timeout 120m -exec "$(CURDIR)/test/instant/on $$filesystem 32G" -tags instant ./test/instant \
			-run '^$$' -bench '$(or $(RUN),.)' -benchtime 1x -v $(TESTFLAGS) || status=1; done; exit $${status:-0}

# Simulated nodes send no heartbeats, so this cluster does not miss them.
scale: export CLUSTER_NAME := local-path-scale
scale: export CLUSTER_NODES := node1
scale: export CLUSTER_NODE_GRACE := 24h
scale: ## Measure the controller with VOLUMES (10000) volumes on NODES (1000) simulated nodes; RESIDENT=1 and CAPACITY=1 turn those on
	$(ON_CLUSTER) -tags scale ./test/scale -v $(if $(VOLUMES),-volumes $(VOLUMES)) $(if $(NODES),-nodes $(NODES)) $(if $(RESIDENT),-resident) $(if $(CAPACITY),-capacity)

# The linter's cache holds file paths, so one that two checkouts share would report on the wrong files.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/lint-cache
lint: ## Check Go, shell scripts, workflows, alert rules, generated files, and the macOS and Windows builds
	go vet -tags $(TAGS) ./...
	bin=$$($(TOOLS) lint) && "$$bin/golangci-lint" run ./... && "$$bin/shellcheck" --external-sources --source-path=SCRIPTDIR $(SCRIPTS)
	bin=$$($(TOOLS) lint) && cd release && go vet ./... && "$$bin/golangci-lint" run ./...
	bin=$$($(TOOLS) lint) && PATH="$$bin:$$PATH" actionlint
	bin=$$($(TOOLS) lint) && "$$bin/promtool" test rules test/alerts/rules_test.yaml
	bin=$$($(TOOLS) helm) && PATH="$$bin:$$PATH" deploy/generate --check
	GOOS=darwin GOARCH=arm64 go build -o /dev/null .
	GOOS=windows GOARCH=amd64 go build -o /dev/null .

cluster-up: ## Start the test cluster and leave it running, for quicker test runs
	$(CLUSTER) up

cluster-down: ## Stop the test cluster
	$(CLUSTER) down
