# Alert rules for Prometheus, which must scrape the host as the job `oarlock`. `prometheusRule.enabled` installs them.
groups:
  - name: oarlock
    rules:
      - alert: OarlockDown
        expr: absent(up{job="oarlock"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No replica of Oarlock answers, so nothing is reconciled and its webhooks block writes."
      - alert: OarlockNotLeading
        expr: count by (namespace) (oarlock_history_bytes) unless count by (namespace) (oarlock_shard_held)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No replica holds a shard, so nothing is reconciled. Look at the Leases, and at the hub."
      - alert: OarlockRestarting
        expr: changes(process_start_time_seconds{job="oarlock"}[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting. Look at the end of its previous log, and at its memory limit."
      - alert: OarlockRefused
        expr: max by (namespace, tenant, kind) (oarlock_refused) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A new {{ $labels.kind }} is refused and not in force. `oarlock status` says why."
      - alert: OarlockMemberNotReady
        expr: min by (namespace, cluster) (oarlock_member_ready) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Member {{ $labels.cluster }} does not answer. `kubectl get memberclusters -o wide` says why."
      - alert: OarlockWatchFailing
        expr: sum by (namespace, cluster, state) (oarlock_watches{state!~"Synced|Syncing|KindMissing|ClusterUnreachable"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Watches on {{ $labels.cluster }} fail with {{ $labels.state }}. `oarlock status` names the plugins."
      - alert: OarlockKeysFailing
        expr: sum by (namespace, plugin, cluster) (oarlock_cluster_failing_keys) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Keys of {{ $labels.plugin }} fail on {{ $labels.cluster }}. `oarlock explain` shows each."
      - alert: OarlockQueueStuck
        expr: max by (namespace, plugin) (oarlock_queue_oldest_seconds) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Keys of {{ $labels.plugin }} wait for more than five minutes. Look at its limits, and at `workers`."
      - alert: OarlockWebhookFailing
        expr: sum by (namespace, plugin, webhook) (rate(oarlock_admission_reviews_total{result="failed"}[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The webhook {{ $labels.webhook }} of {{ $labels.plugin }} fails, and may block writes."
      - alert: OarlockRolledBack
        expr: count by (namespace, plugin, version) (oarlock_rollout_step{phase="RolledBack", reason!~"Aborted|Undone"})
        labels: {severity: warning}
        annotations:
          summary: "Version {{ $labels.version }} of {{ $labels.plugin }} was rolled back. `oarlock rollout status` says why."
