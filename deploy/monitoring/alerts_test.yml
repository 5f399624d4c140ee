# promtool test rules alerts_test.yml. In each test, node a is in trouble and node b is nearly so.
rule_files: [alerts.yml]

tests:
  - name: a broker that stays down, but not one that restarts
    interval: 1m
    input_series:
      - {series: 'up{job="gpubroker", instance="a"}', values: 1 0 0 0}
      - {series: 'up{job="gpubroker", instance="b"}', values: 1 0 1 0}
      - {series: 'up{job="node", instance="b"}', values: 0 0 0 0}
    alert_rule_test:
      - alertname: GpubrokerDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: gpubroker, instance: a}
            exp_annotations:
              summary: The broker on a is not answering
              description: Jobs run on, but nothing is granted or held for them. Read the broker's log.

  - name: a broker that keeps restarting
    interval: 1m
    input_series:
      - {series: 'gpubroker_start_time_seconds{instance="a"}', values: 1 60 120 180}
      - {series: 'gpubroker_start_time_seconds{instance="b"}', values: 1 60 120 120}
    alert_rule_test:
      - alertname: GpubrokerRestarting
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The broker on a restarted 3 times in 30 minutes
              description: The broker's log says why it stopped.

  - name: a database that stays unwritable
    interval: 1m
    input_series:
      - {series: 'gpubroker_database_writable{instance="a"}', values: 1 0 0}
      - {series: 'gpubroker_database_writable{instance="b"}', values: 0 1 0}
    alert_rule_test:
      - alertname: GpubrokerDatabaseUnwritable
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: The broker on a cannot write its database
              description: It refuses new requests. Check the disk that has its state folder.

  - name: a failed card, but not one in service
    interval: 1m
    input_series:
      - {series: 'gpubroker_gpu_state{instance="a", gpu="3", state="failed"}', values: 0 1 1 1}
      - {series: 'gpubroker_gpu_state{instance="b", gpu="0", state="failed"}', values: 0 0 0 0}
      - {series: 'gpubroker_gpu_state{instance="b", gpu="0", state="in_service"}', values: 1 1 1 1}
    alert_rule_test:
      - alertname: GpubrokerGpuFailed
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, gpu: "3", state: failed}
            exp_annotations:
              summary: GPU 3 on a has failed
              description: Nothing is granted on it. `gpubroker status` says why.

  - name: a shortfall that lasts
    interval: 1m
    input_series:
      - {series: 'gpubroker_gpu_shortfall_bytes{instance="a", gpu="0"}', values: 2147483648x5}
      - {series: 'gpubroker_gpu_shortfall_bytes{instance="b", gpu="0"}', values: 9 9 0 9 9 9}
    alert_rule_test:
      - alertname: GpubrokerLeasedMemoryLost
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, gpu: "0"}
            exp_annotations:
              summary: GPU 0 on a is 2GiB short of what it has leased
              description: A program outside the broker may have taken it. `gpubroker status` names it.

  - name: outsiders, only where they are large and someone waits
    interval: 1m
    input_series:
      - {series: 'gpubroker_gpu_memory_bytes{instance="a", gpu="0", part="outside"}', values: 40x30}
      - {series: 'gpubroker_gpu_memory_bytes{instance="a", gpu="1", part="outside"}', values: 10x30}
      - {series: 'gpubroker_gpu_memory_bytes{instance="a", gpu="1", part="used"}', values: 70x30}
      - {series: 'gpubroker_gpu_memory_bytes{instance="b", gpu="0", part="outside"}', values: 40x30}
      - {series: 'gpubroker_gpu_leasable_bytes{instance="a", gpu="0"}', values: 80x30}
      - {series: 'gpubroker_gpu_leasable_bytes{instance="a", gpu="1"}', values: 80x30}
      - {series: 'gpubroker_gpu_leasable_bytes{instance="b", gpu="0"}', values: 80x30}
      - {series: 'gpubroker_queue_length{instance="a"}', values: 2x30}
      - {series: 'gpubroker_queue_length{instance="b"}', values: 0x30}
    alert_rule_test:
      - alertname: GpubrokerOutsidersBlockQueue
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, gpu: "0"}
            exp_annotations:
              summary: 50% of GPU 0 on a is used outside the broker while others wait
              description: "`gpubroker status` names the users. Ask them to use `gpubroker run`."

  - name: a wait of more than a day
    interval: 1m
    input_series:
      - {series: 'gpubroker_queue_longest_wait_seconds{instance="a"}', values: 90000}
      - {series: 'gpubroker_queue_longest_wait_seconds{instance="b"}', values: 80000}
    alert_rule_test:
      - alertname: GpubrokerLongWait
        eval_time: 0m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: A request on a has waited 1d 1h 0m 0s
              description: "`gpubroker why ID` says what it waits for."

  - name: slow draws, but not a few of them
    interval: 1m
    input_series:
      - {series: 'gpubroker_call_duration_seconds_bucket{instance="a", method="Draw", le="1"}', values: 0+50x15}
      - {series: 'gpubroker_call_duration_seconds_bucket{instance="a", method="Draw", le="10"}', values: 0+100x15}
      - {series: 'gpubroker_call_duration_seconds_bucket{instance="a", method="Draw", le="+Inf"}', values: 0+100x15}
      - {series: 'gpubroker_call_duration_seconds_bucket{instance="b", method="Draw", le="1"}', values: 0+95x15}
      - {series: 'gpubroker_call_duration_seconds_bucket{instance="b", method="Draw", le="10"}', values: 0+100x15}
      - {series: 'gpubroker_call_duration_seconds_bucket{instance="b", method="Draw", le="+Inf"}', values: 0+100x15}
    alert_rule_test:
      - alertname: GpubrokerSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, method: Draw}
            exp_annotations:
              summary: Jobs on a wait over a second for memory that they have leased
              description: The driver or the machine is slow. Run `gpubroker doctor`.

  - name: a job that stays paused
    interval: 1m
    input_series:
      - {series: 'gpubroker_paused_leases{instance="a"}', values: 0 1 1 2}
      - {series: 'gpubroker_paused_leases{instance="b"}', values: 0 1 0 1}
    alert_rule_test:
      - alertname: GpubrokerJobPaused
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: A job on a is paused for want of memory
              description: It gets an out-of-memory error at its max_pause. `gpubroker status` names it.
