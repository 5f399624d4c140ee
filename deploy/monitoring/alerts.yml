# Prometheus alert rules for gpubroker. They expect the scrape job to be called gpubroker.
groups:
  - name: gpubroker
    rules:
      - alert: GpubrokerDown
        expr: up{job="gpubroker"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The broker on {{ $labels.instance }} is not answering"
          description: "Jobs run on, but nothing is granted or held for them. Read the broker's log."

      - alert: GpubrokerRestarting
        expr: changes(gpubroker_start_time_seconds[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "The broker on {{ $labels.instance }} restarted {{ $value }} times in 30 minutes"
          description: "The broker's log says why it stopped."

      - alert: GpubrokerDatabaseUnwritable
        expr: gpubroker_database_writable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The broker on {{ $labels.instance }} cannot write its database"
          description: "It refuses new requests. Check the disk that has its state folder."

      - alert: GpubrokerGpuFailed
        expr: gpubroker_gpu_state{state="failed"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.gpu }} on {{ $labels.instance }} has failed"
          description: "Nothing is granted on it. `gpubroker status` says why."

      - alert: GpubrokerLeasedMemoryLost
        expr: gpubroker_gpu_shortfall_bytes > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            GPU {{ $labels.gpu }} on {{ $labels.instance }} is {{ $value | humanize1024 }}B short of
            what it has leased
          description: "A program outside the broker may have taken it. `gpubroker status` names it."

      - alert: GpubrokerOutsidersBlockQueue
        expr: >-
          gpubroker_gpu_memory_bytes{part="outside"} / ignoring (part) gpubroker_gpu_leasable_bytes > 0.25
          and on (instance) gpubroker_queue_length > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of GPU {{ $labels.gpu }} on {{ $labels.instance }} is
            used outside the broker while others wait
          description: "`gpubroker status` names the users. Ask them to use `gpubroker run`."

      - alert: GpubrokerLongWait
        expr: gpubroker_queue_longest_wait_seconds > 24 * 3600
        labels: {severity: warning}
        annotations:
          summary: "A request on {{ $labels.instance }} has waited {{ $value | humanizeDuration }}"
          description: "`gpubroker why ID` says what it waits for."

      - alert: GpubrokerSlow
        expr: >-
          histogram_quantile(0.9, rate(gpubroker_call_duration_seconds_bucket{method="Draw"}[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Jobs on {{ $labels.instance }} wait over a second for memory that they have leased"
          description: "The driver or the machine is slow. Run `gpubroker doctor`."

      - alert: GpubrokerJobPaused
        expr: gpubroker_paused_leases > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A job on {{ $labels.instance }} is paused for want of memory"
          description: "It gets an out-of-memory error at its max_pause. `gpubroker status` names it."
