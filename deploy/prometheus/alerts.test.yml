# promtool test rules alerts.test.yml
# Each alert has series that set it off, and then nearly the same ones, which do not.

rule_files:
  - alerts.yml

tests:
  - interval: 1m
    input_series:
      - {series: 'heddle_rm_leader{instance="a"}', values: 1 0x40}
      - {series: 'heddle_rm_leader{instance="b"}', values: 0x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No resource manager leads, or none can be scraped. Run `heddle managers`."

  - interval: 1m
    input_series:
      - {series: 'heddle_rm_leader{instance="a"}', values: 0x41}
      - {series: 'heddle_rm_leader{instance="b"}', values: 1x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleNoLeader
        exp_alerts: []

  - interval: 1m
    input_series:
      - {series: 'up{job="heddle",instance="a"}', values: 0x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleManagerDown
        exp_alerts:
          - exp_labels: {severity: warning, job: heddle, instance: a}
            exp_annotations:
              summary: "The resource manager at a cannot be scraped. Run `heddle managers`, and `journalctl -u heddle-rm` there."

  - interval: 1m
    input_series:
      - {series: 'up{job="heddle",instance="a"}', values: 1x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleManagerDown
        exp_alerts: []

  - interval: 1m
    input_series:
      - {series: 'heddle_rm_can_lead{instance="a"}', values: 0x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleStandbyCannotLead
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "The resource manager at a could not take over. `heddle managers` says why."

  - interval: 1m
    input_series:
      - {series: 'heddle_rm_can_lead{instance="a"}', values: 1x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleStandbyCannotLead
        exp_alerts: []

  - interval: 1m
    input_series:
      - {series: 'heddle_store_failing{instance="a"}', values: 0x41}
      - {series: 'heddle_store_unstored_seconds{instance="a"}', values: 0+60x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleStoreFailing
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "The leader at a can store nothing, so it takes no work. Run `journalctl -u heddle-rm` there."

  - interval: 1m
    input_series:
      - {series: 'heddle_store_failing{instance="a"}', values: 0x41}
      - {series: 'heddle_store_unstored_seconds{instance="a"}', values: 1x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleStoreFailing
        exp_alerts: []

  - interval: 1m
    input_series:
      - {series: 'heddle_store_commit_seconds_bucket{instance="a",le="0.25"}', values: 0+5x41}
      - {series: 'heddle_store_commit_seconds_bucket{instance="a",le="1.0"}', values: 0+10x41}
      - {series: 'heddle_store_commit_seconds_bucket{instance="a",le="+Inf"}', values: 0+10x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleSlowCommits
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "A tenth of the commits at a take over 250 ms, and submits wait for them. Run `iostat -x 1` there, or `etcdctl endpoint health`."

  - interval: 1m
    input_series:
      - {series: 'heddle_store_commit_seconds_bucket{instance="a",le="0.25"}', values: 0+95x41}
      - {series: 'heddle_store_commit_seconds_bucket{instance="a",le="1.0"}', values: 0+100x41}
      - {series: 'heddle_store_commit_seconds_bucket{instance="a",le="+Inf"}', values: 0+100x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleSlowCommits
        exp_alerts: []

  - interval: 1m
    input_series:
      - {series: 'heddle_core_turn_seconds_sum{instance="a"}', values: 0+55x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleSchedulerBusy
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "The leader at a is busy over 80% of the time. Run `heddle top` to see what with."

  - interval: 1m
    input_series:
      - {series: 'heddle_core_turn_seconds_sum{instance="a"}', values: 0+40x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleSchedulerBusy
        exp_alerts: []

  - interval: 1m
    input_series:
      - {series: 'heddle_rm_disk_free_bytes{instance="a"}', values: 9x41}
      - {series: 'heddle_rm_disk_size_bytes{instance="a"}', values: 100x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleManagerDiskLow
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "The data folder at a has under 10% of its disk free, and work is refused at 64 MiB. Run `df -h` there."

  - interval: 1m
    input_series:
      - {series: 'heddle_rm_disk_free_bytes{instance="a"}', values: 11x41}
      - {series: 'heddle_rm_disk_size_bytes{instance="a"}', values: 100x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleManagerDiskLow
        exp_alerts: []

  - interval: 1m
    input_series:
      - {series: 'heddle_node_state{node="n1",state="lost"}', values: 1x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleNodeLost
        exp_alerts:
          - exp_labels: {severity: warning, node: n1}
            exp_annotations:
              summary: "n1 is lost. Run `journalctl -u heddle-nm` there or, if it is gone for good, `heddle forget n1`."

  - interval: 1m
    input_series:
      - {series: 'heddle_node_state{node="n1",state="running"}', values: 1x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleNodeLost
        exp_alerts: []

  - interval: 1m
    input_series:
      - {series: 'heddle_node_state{node="n1",state="unhealthy"}', values: 1x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleNodeUnhealthy
        exp_alerts:
          - exp_labels: {severity: warning, node: n1}
            exp_annotations:
              summary: "n1 is unhealthy, and is given no work. `heddle nodes` says why."

  - interval: 1m
    input_series:
      - {series: 'heddle_node_state{node="n1",state="draining"}', values: 1x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleNodeUnhealthy
        exp_alerts: []

  - interval: 1m
    input_series:
      - {series: 'heddle_node_draining_seconds{node="n1"}', values: 3000+60x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleDrainStuck
        exp_alerts:
          - exp_labels: {severity: warning, node: n1}
            exp_annotations:
              summary: "n1 has been draining for over an hour. `heddle nodes` says what it waits for."

  - interval: 1m
    input_series:
      - {series: 'heddle_node_draining_seconds{node="n1"}', values: 0+60x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleDrainStuck
        exp_alerts: []

  - interval: 1m
    input_series:
      - {series: 'heddle_node_disk_free_bytes{node="n1",folder="logs"}', values: 9x41}
      - {series: 'heddle_node_disk_size_bytes{node="n1",folder="logs"}', values: 100x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleNodeDiskLow
        exp_alerts:
          - exp_labels: {severity: warning, node: n1}
            exp_annotations:
              summary: "A disk of n1 has under 10% free, and the node takes no work at 64 MiB. Run `df -h` there."

  - interval: 1m
    input_series:
      - {series: 'heddle_node_disk_free_bytes{node="n1",folder="logs"}', values: 11x41}
      - {series: 'heddle_node_disk_size_bytes{node="n1",folder="logs"}', values: 100x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleNodeDiskLow
        exp_alerts: []

  - interval: 1m
    input_series:
      - {series: 'heddle_node_oom_kills_total{node="n1"}', values: 0+1x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleOutOfMemoryKills
        exp_alerts:
          - exp_labels: {severity: warning, node: n1}
            exp_annotations:
              summary: "Tasks on n1 keep being killed for their memory. `heddle events` names them."

  - interval: 1m
    input_series:
      - {series: 'heddle_node_oom_kills_total{node="n1"}', values: 100x20 101x20}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleOutOfMemoryKills
        exp_alerts: []

  - interval: 1m
    input_series:
      - {series: 'heddle_job_tasks_ready{user="ada",name="web",kind="service"}', values: 2x41}
      - {series: 'heddle_job_tasks_wanted{user="ada",name="web",kind="service"}', values: 3x41}
      - {series: 'heddle_job_paused{user="ada",name="web",kind="service"}', values: 0x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleServiceShortOfTasks
        exp_alerts:
          - exp_labels: {severity: critical, user: ada, name: web}
            exp_annotations:
              summary: "ada/web has fewer ready tasks than it should. Run `heddle why ada/web`."

  - interval: 1m
    input_series:
      - {series: 'heddle_job_tasks_ready{user="ada",name="web",kind="service"}', values: 2x41}
      - {series: 'heddle_job_tasks_wanted{user="ada",name="web",kind="service"}', values: 3x41}
      - {series: 'heddle_job_paused{user="ada",name="web",kind="service"}', values: 1x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleServiceShortOfTasks
        exp_alerts: []

  - interval: 1m
    input_series:
      - {series: 'heddle_job_failed_containers_total{user="ada",name="web",kind="service"}', values: 0+2x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleCrashLoop
        exp_alerts:
          - exp_labels: {severity: warning, user: ada, name: web}
            exp_annotations:
              summary: "Tasks of ada/web keep failing. Run `heddle why ada/web`."

  - interval: 1m
    input_series:
      - {series: 'heddle_job_failed_containers_total{user="ada",name="web",kind="service"}', values: 50x20 52x20}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleCrashLoop
        exp_alerts: []

  - interval: 1m
    input_series:
      - {series: 'heddle_jobs_longest_pending_seconds', values: 3000+60x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleJobWaitingLong
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "A job has waited over an hour to start. Run `heddle list --state pending`, and then `heddle why JOB`."

  - interval: 1m
    input_series:
      - {series: 'heddle_jobs_longest_pending_seconds', values: 0+60x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleJobWaitingLong
        exp_alerts: []

  - interval: 1m
    input_series:
      - {series: 'heddle_queue_used{queue="q",resource="cpus"}', values: 2x41}
      - {series: 'heddle_queue_guaranteed{queue="q",resource="cpus"}', values: 8x41}
      - {series: 'heddle_queue_used{queue="q",resource="gpus"}', values: 1x41}
      - {series: 'heddle_queue_guaranteed{queue="q",resource="gpus"}', values: 0x41}
      - {series: 'heddle_queue_waiting_containers{queue="q"}', values: 3x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleQueueUnderGuarantee
        exp_alerts:
          - exp_labels: {severity: warning, queue: q}
            exp_annotations:
              summary: "Queue q has work waiting, and less than its guarantee. Run `heddle queues`, and `heddle why` on one of its jobs."

  - interval: 1m
    input_series:
      - {series: 'heddle_queue_used{queue="q",resource="cpus"}', values: 2x41}
      - {series: 'heddle_queue_guaranteed{queue="q",resource="cpus"}', values: 8x41}
      - {series: 'heddle_queue_used{queue="q",resource="gpus"}', values: 4x41}
      - {series: 'heddle_queue_guaranteed{queue="q",resource="gpus"}', values: 4x41}
      - {series: 'heddle_queue_waiting_containers{queue="q"}', values: 3x41}
    alert_rule_test:
      - eval_time: 30m
        alertname: HeddleQueueUnderGuarantee
        exp_alerts: []
