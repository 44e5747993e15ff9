# For `promtool test rules`, which `make lint` runs. Each alert is seen quiet, and then firing.
rule_files: [../../deploy/chart/local-path-provisioner/files/alerts.yaml]
tests:
  - name: nothing fires on a healthy install
    interval: 1m
    input_series:
      - {series: 'local_path_leader{job="local-path-provisioner-metrics", pod="a"}', values: 1+0x30}
      - {series: 'local_path_leader{job="local-path-provisioner-metrics", pod="b"}', values: 0+0x30}
      - {series: 'local_path_config_valid{job="local-path-provisioner-metrics"}', values: 1+0x30}
      - {series: 'local_path_oldest_unfinished_seconds{job="local-path-provisioner-metrics", action="create"}', values: 600+0x30}
      - {series: 'local_path_oldest_unfinished_seconds{job="local-path-provisioner-metrics", action="delete"}', values: 1800+0x30}
      - {series: 'local_path_volume_used_bytes{job="local-path-provisioner-metrics", namespace="shop", persistentvolumeclaim="db"}', values: 89+0x30}
      - {series: 'local_path_volume_requested_bytes{job="local-path-provisioner-metrics", namespace="shop", persistentvolumeclaim="db"}', values: 100+0x30}
      - {series: 'local_path_base_free_bytes{job="local-path-provisioner-metrics", node="n", path="/p"}', values: 11+0x30}
      - {series: 'local_path_base_total_bytes{job="local-path-provisioner-metrics", node="n", path="/p"}', values: 100+0x30}
      - {series: 'local_path_snapshot_overdue_seconds{job="local-path-provisioner-metrics", namespace="shop", persistentvolumeclaim="db"}', values: 1800+0x30}
      - {series: 'local_path_standby_age_seconds{job="local-path-provisioner-metrics", namespace="shop", persistentvolumeclaim="db"}', values: 300+0x30}
      - {series: 'local_path_standby_max_age_seconds{job="local-path-provisioner-metrics", namespace="shop", persistentvolumeclaim="db"}', values: 300+0x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}

  - name: each fault fires its alert
    interval: 1m
    input_series:
      - {series: 'local_path_leader{job="local-path-provisioner-metrics"}', values: 0+0x30}
      - {series: 'local_path_config_valid{job="local-path-provisioner-metrics", pod="a"}', values: 1+0x30}
      - {series: 'local_path_config_valid{job="local-path-provisioner-metrics", pod="b"}', values: 0+0x30}
      - {series: 'local_path_oldest_unfinished_seconds{job="local-path-provisioner-metrics", action="create"}', values: 601+0x30}
      - {series: 'local_path_volume_disk_state{job="local-path-provisioner-metrics", namespace="shop", persistentvolumeclaim="a", state="Missing"}', values: _x5 1+0x25}
      - {series: 'local_path_volume_disk_state{job="local-path-provisioner-metrics", namespace="shop", persistentvolumeclaim="b", state="Outdated"}', values: _x5 1+0x25}
      - {series: 'local_path_oldest_unfinished_seconds{job="local-path-provisioner-metrics", action="delete"}', values: 1801+0x30}
      - {series: 'local_path_volume_used_bytes{job="local-path-provisioner-metrics", namespace="shop", persistentvolumeclaim="db"}', values: 90+0x30}
      - {series: 'local_path_volume_requested_bytes{job="local-path-provisioner-metrics", namespace="shop", persistentvolumeclaim="db"}', values: 100+0x30}
      - {series: 'local_path_base_free_bytes{job="local-path-provisioner-metrics", node="n", path="/p"}', values: 10+0x30}
      - {series: 'local_path_base_total_bytes{job="local-path-provisioner-metrics", node="n", path="/p"}', values: 100+0x30}
      - {series: 'local_path_snapshot_overdue_seconds{job="local-path-provisioner-metrics", namespace="shop", persistentvolumeclaim="db"}', values: 1801+0x30}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 4m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="LocalPathProvisioningStuck"}', value: 1}
          - {labels: '{alertname="LocalPathDeletionStuck"}', value: 1}
          - {labels: '{alertname="LocalPathConfigRejected"}', value: 1}
          - {labels: '{alertname="LocalPathSnapshotScheduleBehind"}', value: 1}
          - {labels: '{alertname="LocalPathNoLeader"}', value: 1}
          - {labels: '{alertname="LocalPathVolumeMissing"}', value: 1}
          - {labels: '{alertname="LocalPathDisksAhead"}', value: 1}
          - {labels: '{alertname="LocalPathVolumeNearlyFull"}', value: 1}
          - {labels: '{alertname="LocalPathDiskNearlyFull"}', value: 1}
    alert_rule_test:
      - alertname: LocalPathDiskNearlyFull
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: "n", path: /p}
            exp_annotations:
              summary: /p on n has 10% free.
              description: "`kubectl local-path disks` shows what fills it."

  - name: a standby fires beyond its own claim's limit, and while it is not whole, but not for a first sync of a few minutes
    interval: 1m
    input_series:
      - {series: 'local_path_standby_age_seconds{job="local-path-provisioner-metrics", namespace="shop", persistentvolumeclaim="old"}', values: 301+60x8}
      - {series: 'local_path_standby_max_age_seconds{job="local-path-provisioner-metrics", namespace="shop", persistentvolumeclaim="old"}', values: 300+0x8}
      - {series: 'local_path_standby_age_seconds{job="local-path-provisioner-metrics", namespace="shop", persistentvolumeclaim="lenient"}', values: 301+60x8}
      - {series: 'local_path_standby_max_age_seconds{job="local-path-provisioner-metrics", namespace="shop", persistentvolumeclaim="lenient"}', values: 3600+0x8}
      - {series: 'local_path_standby_age_seconds{job="local-path-provisioner-metrics", namespace="shop", persistentvolumeclaim="none"}', values: Inf Inf Inf Inf Inf Inf Inf Inf Inf}
      - {series: 'local_path_standby_max_age_seconds{job="local-path-provisioner-metrics", namespace="shop", persistentvolumeclaim="none"}', values: 300+0x8}
      - {series: 'local_path_standby_age_seconds{job="local-path-provisioner-metrics", namespace="shop", persistentvolumeclaim="new"}', values: Inf Inf Inf Inf 10+0x4}
      - {series: 'local_path_standby_max_age_seconds{job="local-path-provisioner-metrics", namespace="shop", persistentvolumeclaim="new"}', values: 300+0x8}
    alert_rule_test:
      - {alertname: LocalPathStandbyStale, eval_time: 4m, exp_alerts: []}
      - alertname: LocalPathStandbyStale
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, persistentvolumeclaim: old}
            exp_annotations:
              summary: The standby of claim shop/old is too old, or is not whole.
              description: The claim does not fail over by itself meanwhile. `kubectl local-path volumes` gives the age, and the claim's events the cause.
          - exp_labels: {severity: warning, namespace: shop, persistentvolumeclaim: none}
            exp_annotations:
              summary: The standby of claim shop/none is too old, or is not whole.
              description: The claim does not fail over by itself meanwhile. `kubectl local-path volumes` gives the age, and the claim's events the cause.

  - name: only a disk that keeps filling is said to be full within a day
    interval: 5m
    input_series:
      # Empty after 25 hours, and after 83.
      - {series: 'local_path_base_free_bytes{job="local-path-provisioner-metrics", node="n", path="/quick"}', values: 3000-10x100}
      - {series: 'local_path_base_free_bytes{job="local-path-provisioner-metrics", node="n", path="/slow"}', values: 3000-3x100}
      - {series: 'local_path_base_free_bytes{job="local-path-provisioner-metrics", node="n", path="/one-write"}', values: 3000+0x30 1000+0x70}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing", alertname="LocalPathDiskFullWithinADay"}', eval_time: 1h, exp_samples: []}
    alert_rule_test:
      - alertname: LocalPathDiskFullWithinADay
        eval_time: 4h
        exp_alerts:
          - exp_labels: {severity: warning, node: "n", path: /quick}
            exp_annotations:
              summary: /quick on n will be full within a day.
              description: "`kubectl local-path disks` shows what fills it."

  - name: a claim that is rescheduled again and again keeps its age, and so fires
    interval: 1m
    input_series:
      - {series: 'local_path_oldest_unfinished_seconds{job="local-path-provisioner-metrics", action="create"}', values: 0+60x30}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", alertname="LocalPathProvisioningStuck"})
        eval_time: 17m
        exp_samples: [{labels: '{}', value: 1}]

  - name: a pod that is never scheduled fires for its claim of our class, and an unused claim does not
    interval: 1m
    input_series:
      - {series: 'kube_storageclass_info{storageclass="ours", provisioner="rancher.io/local-path"}', values: 1+0x20}
      - {series: 'kube_storageclass_info{storageclass="theirs", provisioner="nfs"}', values: 1+0x20}
      - {series: 'kube_pod_status_phase{namespace="shop", pod="db-0", phase="Pending"}', values: 1+0x20}
      - {series: 'kube_persistentvolumeclaim_info{namespace="shop", persistentvolumeclaim="data", storageclass="ours"}', values: 1+0x20}
      - {series: 'kube_persistentvolumeclaim_status_phase{namespace="shop", persistentvolumeclaim="data", phase="Pending"}', values: 1+0x20}
      - {series: 'kube_pod_spec_volumes_persistentvolumeclaims_info{namespace="shop", pod="db-0", persistentvolumeclaim="data"}', values: 1+0x20}
      - {series: 'kube_persistentvolumeclaim_info{namespace="shop", persistentvolumeclaim="files", storageclass="theirs"}', values: 1+0x20}
      - {series: 'kube_persistentvolumeclaim_status_phase{namespace="shop", persistentvolumeclaim="files", phase="Pending"}', values: 1+0x20}
      - {series: 'kube_pod_spec_volumes_persistentvolumeclaims_info{namespace="shop", pod="db-0", persistentvolumeclaim="files"}', values: 1+0x20}
      - {series: 'kube_persistentvolumeclaim_info{namespace="shop", persistentvolumeclaim="unused", storageclass="ours"}', values: 1+0x20}
      - {series: 'kube_persistentvolumeclaim_status_phase{namespace="shop", persistentvolumeclaim="unused", phase="Pending"}', values: 1+0x20}
    alert_rule_test:
      - alertname: LocalPathPodWaitsForClaim
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, pod: db-0, persistentvolumeclaim: data}
            exp_annotations:
              summary: Pod shop/db-0 has no volume for its claim data.
              description: The events of the pod and of the claim give the cause.

  - name: a backup's alerts fire for the claim that needs one, and not for a failure that the second try puts right
    interval: 1m
    input_series:
      - {series: 'local_path_leader{job="local-path-provisioner-metrics"}', values: 1+0x90}
      - {series: 'local_path_backup_overdue_seconds{job="local-path-provisioner-metrics", namespace="shop", persistentvolumeclaim="saved"}', values: 0+0x90}
      - {series: 'local_path_backup_overdue_seconds{job="local-path-provisioner-metrics", namespace="shop", persistentvolumeclaim="never"}', values: 0+0x20 60+60x70}
      - {series: 'local_path_backup_failed{job="local-path-provisioner-metrics", namespace="shop", persistentvolumeclaim="saved"}', values: 1+0x30 0+0x60}
      - {series: 'local_path_backup_failed{job="local-path-provisioner-metrics", namespace="shop", persistentvolumeclaim="busy"}', values: 1+0x90}
      - {series: 'local_path_backup_drill_failed{job="local-path-provisioner-metrics", namespace="shop", persistentvolumeclaim="saved"}', values: 0+0x90}
      - {series: 'local_path_backup_drill_failed{job="local-path-provisioner-metrics", namespace="shop", persistentvolumeclaim="damaged"}', values: 1+0x90}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 20m, exp_samples: []}
      - expr: count by (alertname, persistentvolumeclaim) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="LocalPathBackupOverdue", persistentvolumeclaim="never"}', value: 1}
          - {labels: '{alertname="LocalPathBackupFailed", persistentvolumeclaim="busy"}', value: 1}
          - {labels: '{alertname="LocalPathBackupDrillFailed", persistentvolumeclaim="damaged"}', value: 1}
