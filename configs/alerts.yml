# Example Prometheus alert rules. Their thresholds are starting points; docs/metrics.md lists the metrics.
groups:
  - name: poolmgr
    rules:
      - alert: PoolmgrDown
        expr: poolmgr_up == 0 or up{job="poolmgr"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The domain or its console at {{ $labels.instance }} does not answer."

      - alert: PoolmgrSupervisorRestarted
        expr: resets(poolmgr_supervisor_uptime_seconds[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} has a new supervisor. If nobody booted it, see `poolmgr logs`."

      - alert: PoolmgrServerDead
        expr: poolmgr_servers{state="dead"} > 0
        labels: {severity: critical}
        annotations:
          summary: "A server of {{ $labels.server }} stays dead until `poolmgr restart {{ $labels.server }}`."

      - alert: PoolmgrServersCrashing
        expr: increase(poolmgr_queue_crashes_total[10m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "Servers of {{ $labels.queue }} keep crashing; see `poolmgr logs {{ $labels.queue }}`."

      - alert: PoolmgrQueueStuck
        expr: poolmgr_queue_oldest_wait_seconds > 30
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A request has waited {{ $value | humanizeDuration }} in {{ $labels.queue }}."

      - alert: PoolmgrPoolAtMax
        expr: poolmgr_queue_servers >= poolmgr_queue_max_servers and poolmgr_queue_depth > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} is at MAX, and requests wait; see `poolmgr why {{ $labels.queue }}`."

      - alert: PoolmgrTargetWaitMissed
        expr: histogram_quantile(0.99, rate(poolmgr_queue_wait_seconds_bucket[5m])) > poolmgr_queue_target_wait_seconds
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p99 wait in {{ $labels.queue }} is {{ $value | humanizeDuration }}, above TARGETWAIT."

      - alert: PoolmgrRequestsTurnedAway
        expr: >-
          increase(poolmgr_queue_requests_refused_total[5m]) + increase(poolmgr_queue_requests_expired_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} is refusing requests, or they expire before they start."
