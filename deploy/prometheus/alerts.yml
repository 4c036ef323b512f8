# Alerts for a Heddle cluster that is scraped as in prometheus.yml. The thresholds are starting points.

groups:
  - name: heddle-resource-managers
    rules:
      - alert: HeddleNoLeader
        expr: absent(heddle_rm_leader == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No resource manager leads, or none can be scraped. Run `heddle managers`."

      - alert: HeddleManagerDown
        expr: up{job="heddle"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The resource manager at {{ $labels.instance }} cannot be scraped. Run `heddle managers`, and `journalctl -u heddle-rm` there."

      - alert: HeddleStandbyCannotLead
        expr: heddle_rm_can_lead == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The resource manager at {{ $labels.instance }} could not take over. `heddle managers` says why."

      - alert: HeddleStoreFailing
        expr: heddle_store_failing == 1 or heddle_store_unstored_seconds > 30
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The leader at {{ $labels.instance }} can store nothing, so it takes no work. Run `journalctl -u heddle-rm` there."

      - alert: HeddleSlowCommits
        expr: histogram_quantile(0.9, rate(heddle_store_commit_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A tenth of the commits at {{ $labels.instance }} take over 250 ms, and submits wait for them. Run `iostat -x 1` there, or `etcdctl endpoint health`."

      - alert: HeddleSchedulerBusy
        expr: rate(heddle_core_turn_seconds_sum[5m]) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The leader at {{ $labels.instance }} is busy over 80% of the time. Run `heddle top` to see what with."

      - alert: HeddleManagerDiskLow
        expr: heddle_rm_disk_free_bytes / heddle_rm_disk_size_bytes < 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The data folder at {{ $labels.instance }} has under 10% of its disk free, and work is refused at 64 MiB. Run `df -h` there."

  - name: heddle-nodes
    rules:
      - alert: HeddleNodeLost
        expr: max by (node) (heddle_node_state{state="lost"})
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is lost. Run `journalctl -u heddle-nm` there or, if it is gone for good, `heddle forget {{ $labels.node }}`."

      - alert: HeddleNodeUnhealthy
        expr: max by (node) (heddle_node_state{state="unhealthy"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is unhealthy, and is given no work. `heddle nodes` says why."

      - alert: HeddleDrainStuck
        expr: max by (node) (heddle_node_draining_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has been draining for over an hour. `heddle nodes` says what it waits for."

      - alert: HeddleNodeDiskLow
        expr: min by (node) (heddle_node_disk_free_bytes / heddle_node_disk_size_bytes) < 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A disk of {{ $labels.node }} has under 10% free, and the node takes no work at 64 MiB. Run `df -h` there."

      - alert: HeddleOutOfMemoryKills
        expr: sum by (node) (increase(heddle_node_oom_kills_total[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "Tasks on {{ $labels.node }} keep being killed for their memory. `heddle events` names them."

  - name: heddle-jobs
    rules:
      - alert: HeddleServiceShortOfTasks
        expr: |
          max by (user, name) (
            heddle_job_tasks_ready{kind!="batch"} < heddle_job_tasks_wanted unless heddle_job_paused == 1
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.user }}/{{ $labels.name }} has fewer ready tasks than it should. Run `heddle why {{ $labels.user }}/{{ $labels.name }}`."

      - alert: HeddleCrashLoop
        expr: sum by (user, name) (increase(heddle_job_failed_containers_total{kind!="batch"}[10m])) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Tasks of {{ $labels.user }}/{{ $labels.name }} keep failing. Run `heddle why {{ $labels.user }}/{{ $labels.name }}`."

      - alert: HeddleJobWaitingLong
        expr: max(heddle_jobs_longest_pending_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: "A job has waited over an hour to start. Run `heddle list --state pending`, and then `heddle why JOB`."

      - alert: HeddleQueueUnderGuarantee
        expr: |
          max by (queue) (heddle_queue_used / (heddle_queue_guaranteed > 0)) < 0.9
          and max by (queue) (heddle_queue_waiting_containers) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.queue }} has work waiting, and less than its guarantee. Run `heddle queues`, and `heddle why` on one of its jobs."
