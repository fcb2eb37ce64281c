# Prometheus alert rules for seawall. A finding of the diagnosis lasts a minute, so a rule that waits
# longer than that ignores a single event.
groups:
  - name: seawall
    rules:
      - alert: SeawallPenetration
        expr: >-
          max by (seawall_namespace, seawall_keyspace) (seawall_diagnosis{seawall_failure="penetration"}) == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.seawall_namespace }}/{{ $labels.seawall_keyspace }}: many loads find nothing"
          runbook: docs/runbook.md#penetration

      - alert: SeawallBreakdown
        expr: >-
          max by (seawall_namespace, seawall_keyspace) (seawall_diagnosis{seawall_failure="breakdown"}) == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.seawall_namespace }}/{{ $labels.seawall_keyspace }}: many reads wait for few keys"
          runbook: docs/runbook.md#breakdown

      - alert: SeawallAvalanche
        expr: >-
          max by (seawall_namespace, seawall_keyspace) (seawall_diagnosis{seawall_failure="avalanche"}) == 1
        for: 30s
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.seawall_namespace }}/{{ $labels.seawall_keyspace }}: many keys are missing at once, or Redis is away"
          runbook: docs/runbook.md#avalanche

      - alert: SeawallOriginDown
        expr: >-
          max by (seawall_namespace, seawall_keyspace) (seawall_diagnosis{seawall_failure="origin_down"}) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.seawall_namespace }}/{{ $labels.seawall_keyspace }}: loads are failing"
          runbook: docs/runbook.md#the-origin-is-failing

      - alert: SeawallReadsFailing
        expr: >-
          sum by (seawall_namespace, seawall_keyspace) (rate(seawall_reads_total{seawall_source="error"}[5m]))
          / sum by (seawall_namespace, seawall_keyspace) (rate(seawall_reads_total[5m])) > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.seawall_namespace }}/{{ $labels.seawall_keyspace }}: more than 5% of reads end in an error"
          runbook: docs/runbook.md#the-databases-pool-is-exhausted

      - alert: SeawallRedisUnreachable
        expr: >-
          min by (seawall_namespace, server_address, server_port) (seawall_redis_reachable) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.seawall_namespace }}: an instance cannot reach {{ $labels.server_address }}:{{ $labels.server_port }}"
          runbook: docs/runbook.md#avalanche

      - alert: SeawallRedisRefusesWrites
        expr: >-
          max by (seawall_namespace, server_address, server_port) (seawall_redis_reachable - seawall_redis_writable) == 1
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.seawall_namespace }}: {{ $labels.server_address }}:{{ $labels.server_port }} serves reads but takes no invalidation"
          runbook: docs/runbook.md#old-values-are-served

      - alert: SeawallRedisCallsFailing
        expr: >-
          sum by (seawall_namespace, error_type) (rate(db_client_operation_duration_seconds_count{seawall_namespace!="", error_type!=""}[5m]))
          / on (seawall_namespace) group_left
          sum by (seawall_namespace) (rate(db_client_operation_duration_seconds_count[5m])) > 0.01
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.seawall_namespace }}: more than 1% of Redis calls end in {{ $labels.error_type }}"
          runbook: docs/runbook.md#redis-commands-time-out

      - alert: SeawallSubscriptionDown
        expr: >-
          min by (seawall_namespace) (seawall_subscription_live) == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.seawall_namespace }}: an instance does not hear invalidations"
          runbook: docs/runbook.md#old-values-are-served

            - alert: SeawallLogNotVouching
        expr: >-
          min by (seawall_namespace) (seawall_log_vouches) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.seawall_namespace }}: an instance gives unchecked answers"
          runbook: docs/runbook.md#the-change-log-does-not-vouch

      - alert: SeawallWritesHeldUp
        expr: >-
          max by (seawall_namespace) (seawall_write_held_up_seconds) > 0.25
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.seawall_namespace }}: writes keep waiting for a slow instance"
          runbook: docs/runbook.md#writes-are-held-up

      - alert: SeawallWritesQueued
        expr: >-
          sum by (seawall_namespace) (seawall_journal_depth) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.seawall_namespace }}: Redis has not confirmed {{ $value }} writes"
          runbook: docs/runbook.md#old-values-are-served

      - alert: SeawallFollowerLate
        expr: >-
          max by (seawall_namespace, seawall_slot) (seawall_follower_healthy) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.seawall_namespace }}: the follower of {{ $labels.seawall_slot }} is late, or cannot follow a table"
          runbook: docs/runbook.md#the-follower-is-late

      - alert: SeawallFollowerLagging
        expr: >-
          max by (seawall_namespace, seawall_slot) (seawall_follower_lag_seconds) > 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.seawall_namespace }}: commits take {{ $value }} s to be invalidated"
          runbook: docs/runbook.md#the-follower-is-late

      - alert: SeawallFollowerRetainsLog
        expr: >-
          max by (seawall_namespace, seawall_slot) (seawall_follower_retained_wal_bytes) > 5 * 2^30
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.seawall_namespace }}: the slot {{ $labels.seawall_slot }} keeps {{ $value | humanize1024 }}B of log"
          runbook: docs/runbook.md#the-follower-is-late

      - alert: SeawallFollowerCleared
        expr: >-
          max by (seawall_namespace, seawall_slot) (increase(seawall_follower_clears_total[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.seawall_namespace }}: the follower of {{ $labels.seawall_slot }} cleared a keyspace"
          runbook: docs/runbook.md#the-follower-is-late

      - alert: SeawallJournalOverflowed
        expr: >-
          sum by (seawall_namespace) (increase(seawall_journal_overflows_total[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.seawall_namespace }}: a keyspace was cleared because the journal was full"
          runbook: docs/runbook.md#the-journal-or-the-tag-log-overflows

      - alert: SeawallTagLogOverflowing
        expr: >-
          sum by (seawall_namespace, seawall_keyspace) (rate(seawall_tag_log_misses_total[5m])) > 10
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.seawall_namespace }}/{{ $labels.seawall_keyspace }}: entries are loaded again because the tag log is too short"
          runbook: docs/runbook.md#the-journal-or-the-tag-log-overflows

      - alert: SeawallFilterNotReady
        expr: >-
          max by (seawall_namespace, seawall_keyspace) (seawall_filter_state{seawall_state!="ready"}) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.seawall_namespace }}/{{ $labels.seawall_keyspace }}: the Bloom filter rejects nothing"
          runbook: docs/runbook.md#penetration

      - alert: SeawallFilterHidesRows
        expr: >-
          sum by (seawall_namespace, seawall_keyspace) (increase(seawall_filter_misses_total[15m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.seawall_namespace }}/{{ $labels.seawall_keyspace }}: the Bloom filter rejects rows that exist"
          runbook: docs/runbook.md#existing-rows-are-reported-absent

      - alert: SeawallEntriesStale
        expr: >-
          sum by (seawall_namespace, seawall_keyspace) (
            increase(seawall_verified_total{seawall_verdict="stale"}[15m]) > 0
            or (seawall_verified_total{seawall_verdict="stale"} unless seawall_verified_total offset 15m)
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.seawall_namespace }}/{{ $labels.seawall_keyspace }}: entries differ from the database, so an invalidation is missing"
          runbook: docs/runbook.md#old-values-are-served

      - alert: SeawallEntriesUnreadable
        expr: >-
          sum by (seawall_namespace, seawall_keyspace) (rate(seawall_decode_failures_total[5m])) > 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.seawall_namespace }}/{{ $labels.seawall_keyspace }}: entries in Redis keep failing to decode"
          runbook: docs/runbook.md#avalanche

      - alert: SeawallLeftInBypass
        expr: >-
          max by (seawall_namespace, seawall_keyspace) (seawall_bypass) == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.seawall_namespace }}/{{ $labels.seawall_keyspace }}: an instance has been in bypass for an hour"
          runbook: docs/runbook.md#the-kill-switch
