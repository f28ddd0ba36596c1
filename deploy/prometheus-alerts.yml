groups:
  - name: fpstream
    rules:
      - alert: FpstreamDown
        expr: up{job="fpstream"} == 0 or fpstream_connected == 0
        for: 1m
        annotations:
          summary: The daemon is down, or has lost its broker.
      - alert: FpstreamApProblem
        expr: fpstream_ap_problem
        for: 1m
        annotations:
          summary: "{{ $labels.ap }}: {{ $labels.problem }}. `fpstream doctor` says more."
      - alert: FpstreamLosingData
        expr: >-
          increase(fpstream_shed_readings_total[5m]) > 0
          or increase(fpstream_pipeline_failures_total[5m]) > 0
          or increase(fpstream_history_dropped_fixes_total[5m]) > 0
        annotations:
          summary: Readings or history are being dropped. The log names the cause.
      - alert: FpstreamMapNotRebuilt
        expr: increase(fpstream_rebuilds_total{outcome!="ok"}[15m]) > 0
        annotations:
          summary: A rebuild of the map was {{ $labels.outcome }}. The status has the cause.
