version: "2"

run:
  build-tags: [e2e, upgrade, soak, scale, quotavm, release, movebench, instant, failover, cgroupv2]
  allow-serial-runners: true

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - exhaustive
    - gocheckcompilerdirectives
    - gochecknoinits
    - gocognit
    - gocritic
    - intrange
    - makezero
    - misspell
    - nilerr
    - nilnesserr
    - nolintlint
    - predeclared
    - reassign
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    # The import rules that docs/development/architecture.md explains.
    depguard:
      rules:
        api:
          files: ["**/internal/api/**", "!$test"]
          allow: [local-path-provisioner/internal/api/]
          list-mode: lax
          deny:
            - {pkg: local-path-provisioner/internal, desc: api imports only config and Kubernetes types}
            - {pkg: k8s.io/client-go, desc: api makes no API calls}
        node:
          files: ["**/internal/node/**", "!$test"]
          allow: [local-path-provisioner/internal/node/, local-path-provisioner/internal/api/wire]
          list-mode: lax
          deny:
            - {pkg: local-path-provisioner/, desc: node imports only the wire types}
            - {pkg: k8s.io/client-go, desc: a helper pod has no API token}
        below-the-controller:
          files: ["**/internal/cli/**", "**/internal/admin/**", "**/internal/creating/**", "**/internal/workload/**", "**/internal/helperpod/**", "**/internal/ownership/**", "**/internal/moving/**", "**/internal/copies/**", "**/internal/kube/**"]
          deny:
            - {pkg: local-path-provisioner/internal/controller, desc: only the top level imports the controller}
        below-helperpod:
          files: ["**/internal/helperpod/*/*.go", "!$test"]
          deny:
            - {pkg: local-path-provisioner/internal/helperpod$, desc: the parts of helperpod do not import what runs them}
        podspec:
          files: ["**/internal/helperpod/podspec/*.go", "!$test"]
          deny:
            - {pkg: local-path-provisioner/internal/helperpod, desc: podspec is below the other parts of helperpod}
            - {pkg: k8s.io/client-go, desc: podspec makes no API calls}
        no-pods:
          files: ["**/internal/controller/**", "**/internal/admin/**", "**/internal/creating/**", "**/internal/workload/**", "**/internal/ownership/**", "**/internal/moving/**", "**/internal/copies/**", "**/internal/kube/*.go", "!$test"]
          deny:
            - {pkg: local-path-provisioner/internal/helperpod, desc: use task.Runner and task.Store}
        admin:
          files: ["**/internal/admin/**"]
          deny:
            - {pkg: local-path-provisioner/internal/cli, desc: cli calls admin}
            - {pkg: github.com/spf13/cobra, desc: flags belong in cli}
    exhaustive:
      default-signifies-exhaustive: true
    gocognit:
      min-complexity: 25
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [local-path-provisioner]
