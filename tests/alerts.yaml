# For `promtool test rules`: each alert stays quiet at first, and then fires for just the series that is at fault.
rule_files: [../deploy/chart/alerts.yaml]
tests:
  - name: one replica is enough
    interval: 1m
    input_series:
      - {series: 'up{job="oarlock", instance="a"}', values: 0x30}
      - {series: 'up{job="oarlock", instance="b"}', values: 1x10 0x20}
    alert_rule_test:
      - {alertname: OarlockDown, eval_time: 10m}
      - alertname: OarlockDown
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No replica of Oarlock answers, so nothing is reconciled and its webhooks block writes."
  - name: a standby alone does no work
    interval: 1m
    input_series:
      - {series: 'oarlock_history_bytes{namespace="o", instance="a"}', values: 0x30}
      - {series: 'oarlock_shard_held{namespace="o", instance="b", shard="0"}', values: 1x10 stale}
    alert_rule_test:
      - {alertname: OarlockNotLeading, eval_time: 10m}
      - alertname: OarlockNotLeading
        eval_time: 17m
        exp_alerts:
          - exp_labels: {namespace: o, severity: critical}
            exp_annotations:
              summary: "No replica holds a shard, so nothing is reconciled. Look at the Leases, and at the hub."
  - name: one restart is no loop
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="oarlock", instance="a"}', values: 1x5 2x5 3 4}
    alert_rule_test:
      - {alertname: OarlockRestarting, eval_time: 10m}
      - alertname: OarlockRestarting
        eval_time: 13m
        exp_alerts:
          - exp_labels: {job: oarlock, instance: a, severity: warning}
            exp_annotations:
              summary: "a keeps restarting. Look at the end of its previous log, and at its memory limit."
  - name: replicas that refuse the same are one alert
    interval: 1m
    input_series:
      - {series: 'oarlock_refused{tenant="team-a", kind="object", instance="a"}', values: 1x30}
      - {series: 'oarlock_refused{tenant="team-a", kind="object", instance="b"}', values: 1x30}
      - {series: 'oarlock_refused{kind="file"}', values: 0x30}
    alert_rule_test:
      - {alertname: OarlockRefused, eval_time: 9m}
      - alertname: OarlockRefused
        eval_time: 11m
        exp_alerts:
          - exp_labels: {tenant: team-a, kind: object, severity: warning}
            exp_annotations:
              summary: "A new object is refused and not in force. `oarlock status` says why."
  - name: a short outage passes
    interval: 1m
    input_series:
      - {series: 'oarlock_member_ready{cluster="east"}', values: 0x30}
      - {series: 'oarlock_member_ready{cluster="west"}', values: 0x5 1x25}
    alert_rule_test:
      - {alertname: OarlockMemberNotReady, eval_time: 9m}
      - alertname: OarlockMemberNotReady
        eval_time: 11m
        exp_alerts:
          - exp_labels: {cluster: east, severity: warning}
            exp_annotations:
              summary: "Member east does not answer. `kubectl get memberclusters -o wide` says why."
  - name: a kind that a cluster lacks is no fault
    interval: 1m
    input_series:
      - {series: 'oarlock_watches{cluster="east", state="Forbidden"}', values: 1x30}
      - {series: 'oarlock_watches{cluster="east", state="KindMissing"}', values: 1x30}
      - {series: 'oarlock_watches{cluster="east", state="Synced"}', values: 9x30}
    alert_rule_test:
      - {alertname: OarlockWatchFailing, eval_time: 14m}
      - alertname: OarlockWatchFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {cluster: east, state: Forbidden, severity: warning}
            exp_annotations:
              summary: "Watches on east fail with Forbidden. `oarlock status` names the plugins."
  - name: terminal failures count
    interval: 1m
    input_series:
      - {series: 'oarlock_cluster_failing_keys{plugin="copier", cluster="east", outcome="terminal"}', values: 1x30}
      - {series: 'oarlock_cluster_failing_keys{plugin="copier", cluster="west", outcome="retry"}', values: 3x5 stale}
    alert_rule_test:
      - {alertname: OarlockKeysFailing, eval_time: 14m}
      - alertname: OarlockKeysFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {plugin: copier, cluster: east, severity: warning}
            exp_annotations:
              summary: "Keys of copier fail on east. `oarlock explain` shows each."
  - name: a busy queue is not stuck
    interval: 1m
    input_series:
      - {series: 'oarlock_queue_oldest_seconds{plugin="copier"}', values: 0+60x30}
      - {series: 'oarlock_queue_oldest_seconds{plugin="busy"}', values: 20x30}
    alert_rule_test:
      - {alertname: OarlockQueueStuck, eval_time: 14m}
      - alertname: OarlockQueueStuck
        eval_time: 17m
        exp_alerts:
          - exp_labels: {plugin: copier, severity: warning}
            exp_annotations:
              summary: "Keys of copier wait for more than five minutes. Look at its limits, and at `workers`."
  - name: a denial is no failure
    interval: 1m
    input_series:
      - {series: 'oarlock_admission_reviews_total{plugin="guard", webhook="pods", result="failed"}', values: 0x10 1+1x20}
      - {series: 'oarlock_admission_reviews_total{plugin="guard", webhook="maps", result="denied"}', values: 0+1x30}
    alert_rule_test:
      - {alertname: OarlockWebhookFailing, eval_time: 10m}
      - alertname: OarlockWebhookFailing
        eval_time: 17m
        exp_alerts:
          - exp_labels: {plugin: guard, webhook: pods, severity: critical}
            exp_annotations:
              summary: "The webhook pods of guard fails, and may block writes."
  - name: a rollback that a person asked for is no news
    interval: 1m
    input_series:
      - {series: 'oarlock_rollout_step{plugin="copier", version="2.0.0", phase="RolledBack", reason="TooManyDeletes"}', values: 1x5}
      - {series: 'oarlock_rollout_step{plugin="guard", version="2.0.0", phase="RolledBack", reason="Aborted"}', values: 1x5}
      - {series: 'oarlock_rollout_step{plugin="stamp", version="2.0.0", phase="Progressing", reason="Holding"}', values: 1x5}
    alert_rule_test:
      - alertname: OarlockRolledBack
        eval_time: 2m
        exp_alerts:
          - exp_labels: {plugin: copier, version: 2.0.0, severity: warning}
            exp_annotations:
              summary: "Version 2.0.0 of copier was rolled back. `oarlock rollout status` says why."
